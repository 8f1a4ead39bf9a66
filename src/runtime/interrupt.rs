//! SIGINT and SIGTERM end the process at once, except while there is work to save.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{flag, low_level};

/// The number of the signal that is being held back, or zero.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Whether a signal ends the process at once.
static IS_FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// Installs the handlers. A second signal waits like the first, since `timeout` and `srun` can send
/// two.
pub fn install() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, IS_FATAL.clone())?;
        flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
    }
    // A limit on file size then fails a write, as a full disk does.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Holds signals back during `work`, which should [`check`] for them if it is long.
pub fn deferred<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_outermost = IS_FATAL.swap(false, SeqCst);
    let outcome = work();
    IS_FATAL.store(is_outermost, SeqCst);

    let value = outcome?;
    if is_outermost {
        check()?;
    }
    Ok(value)
}

/// Whether a signal is being held back on this rank.
pub fn is_pending() -> bool {
    RECEIVED.load(SeqCst) != 0
}

/// Whether any rank has had a signal, which is then pending on all of them.
pub fn is_pending_anywhere() -> bool {
    let [signal] = super::ranks::max([RECEIVED.load(SeqCst) as u64]);
    RECEIVED.fetch_max(signal as usize, SeqCst);
    signal != 0
}

/// Fails if a signal is being held back.
pub fn check() -> Result<()> {
    let signal = RECEIVED.load(SeqCst) as i32;
    ensure!(
        signal == 0,
        "stopped by {}",
        low_level::signal_name(signal).unwrap_or_default()
    );
    Ok(())
}

/// Ends the process by the signal that was held back, so that a shell's loop or Slurm sees why.
pub fn pass_on() {
    if is_pending() {
        low_level::emulate_default_handler(RECEIVED.load(SeqCst) as i32).ok();
    }
}
