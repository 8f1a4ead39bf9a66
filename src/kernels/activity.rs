//! Counts what some work asks of a GPU: its launches, and the bytes that it copies each way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::transfer::Traffic;

/// What a GPU was asked to do. On the CPU all of it is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Activity {
    /// Kernels that the host launched one by one, Burn's own too. A graph's replay launches none.
    pub launches: u64,
    /// Bytes copied to the device, apart from the kernels' own arguments.
    pub uploaded: u64,
    /// Bytes copied to the host.
    pub downloaded: u64,
}

impl Activity {
    /// Gives what happened between an earlier reading of the same meter and this one.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            launches: self.launches - earlier.launches,
            uploaded: self.uploaded - earlier.uploaded,
            downloaded: self.downloaded - earlier.downloaded,
        }
    }
}

/// Counts the whole process's activity for as long as it lives. Only the newest one sees launches.
pub struct Meter {
    launches: Arc<Launches>,
    start: Traffic,
    #[cfg(feature = "gpu")]
    _observation: cubecl::logging::LaunchObservation,
}

impl Meter {
    pub fn start() -> Self {
        let launches = Arc::new(Launches::default());
        Self {
            #[cfg(feature = "gpu")]
            _observation: cubecl::logging::LaunchObservation::new(launches.clone()),
            launches,
            start: Traffic::so_far(),
        }
    }

    /// Gives the activity since the start.
    pub fn read(&self) -> Activity {
        let traffic = Traffic::so_far().since(self.start);
        Activity {
            launches: self.launches.0.load(Ordering::Relaxed),
            uploaded: traffic.uploaded,
            downloaded: traffic.downloaded,
        }
    }
}

#[derive(Default)]
struct Launches(AtomicU64);

#[cfg(feature = "gpu")]
impl cubecl::logging::LaunchObserver for Launches {
    fn launched(&self, _kernel: &'static str) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
