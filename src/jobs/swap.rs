//! Opens a swap on disk, for a survey that is too large for the memory.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::kernels::fields::Swap;
use crate::model::footprint::SwapPlan;
use crate::runtime::memory::BYTES_PER_GB;
use crate::runtime::progress::Progress;
use crate::runtime::ranks;
use crate::runtime::scratch_file::{ScratchFile, free_bytes};

/// Opens a swap in the nearest folder to `path` that exists, if its disk has the room. The system's
/// folder for temporary files is not used, since it may itself be in memory.
pub(super) fn open_near(path: &Path, plan: SwapPlan, progress: &dyn Progress) -> Result<Swap> {
    let path = std::path::absolute(path)?;
    let folder = path.ancestors().find(|own| own.is_dir()).unwrap_or(&path);
    let name = folder.display();
    ScratchFile::new(folder, 0).with_context(|| format!("cannot write in {name}"))?;

    let swapped = plan.on_disk * ranks::count() as f64 / BYTES_PER_GB;
    let free = free_bytes(folder)? / BYTES_PER_GB;
    ensure!(
        swapped <= free,
        "this survey is too large for the memory, and with its idle fields on disk it needs about \
         {swapped:.1} GB in {name}, which has {free:.1} GB free; use a larger disk, or ask for \
         more memory"
    );
    progress.note(&format!(
        "to spare memory, up to {swapped:.1} GB of idle fields are kept on disk in {name}"
    ));
    Ok(Swap::open(folder, plan.in_memory as usize))
}
