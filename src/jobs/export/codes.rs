//! The codes that make initial conditions from white noise, and their configs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::cosmology::Cosmology;
use crate::grid::BoxSize;
use crate::io::noise::WHITE_NOISE;
use crate::runtime::choice::Choice;

/// A Gadget-2 file counts a block's bytes in 32 bits, which leaves room for this many particles.
const PARTICLES_PER_GADGET_FILE: usize = 512_usize.pow(3);

/// A program that makes a simulation's initial conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Monofonic,
    Music,
}

/// The files that a config names.
pub(super) struct CodeFiles {
    /// This is absolute, so that the code may run in any folder.
    noise: String,
}

impl CodeFiles {
    /// Names the files after the noise, if a config can hold its path.
    pub fn beside(noise: &Path) -> Result<Self> {
        let path = std::path::absolute(noise)?;
        let ends_a_value = |letter: char| letter.is_control() || "#;%".contains(letter);
        let text = path.to_str().unwrap_or_default();
        ensure!(
            !text.is_empty() && !text.contains(ends_a_value) && !text.ends_with(' '),
            "{path:?}: the code's config would end this path at a #, a ;, a %, a last space, or \
             anything that is not printable text; choose another {}",
            Choice::Out
        );
        Ok(Self {
            noise: text.to_owned(),
        })
    }

    /// Returns where the table of the transfer function goes.
    pub fn transfer(&self) -> PathBuf {
        format!("{}.transfer.txt", self.noise).into()
    }
}

/// A run of one of the codes: dark matter alone, by 2LPT, with no radiation.
pub(super) struct CodeConfig<'a> {
    pub files: &'a CodeFiles,
    pub resolution: usize,
    pub box_size: BoxSize,
    pub start_redshift: f64,
    pub cosmology: Cosmology,
}

impl CodeConfig<'_> {
    /// Writes the whole config.
    pub fn text(&self, code: Code) -> String {
        match code {
            Code::Monofonic => self.for_monofonic(),
            Code::Music => self.for_music(),
        }
    }

    fn for_monofonic(&self) -> String {
        format!(
            "[setup]\n\
             BoxLength = {length}\n\
             GridRes = {resolution}\n\
             zstart = {redshift}\n\
             LPTorder = 2\n\
             ParticleLoad = sc\n\
             DoBaryons = no\n\
             DoBaryonVrel = no\n\
             DoFixing = no\n\
             DoInversion = no\n\n\
             {cosmology}\
             transfer = CAMB_file\n\
             transfer_file = {transfer}\n\n\
             [random]\n\
             # The code needs a generator, though the file replaces its modes.\n\
             generator = NGENIC\n\
             seed = 1\n\
             ConstraintFieldFile = {noise}\n\
             ConstraintFieldName = {WHITE_NOISE}\n\n\
             [output]\n\
             format = gadget_hdf5\n\
             filename = {noise}.ics.hdf5\n\
             UseLongids = {long_ids}",
            length = self.box_size.mpc_per_h(),
            resolution = self.resolution,
            redshift = self.start_redshift as f32,
            cosmology = self.cosmology_section(),
            transfer = self.files.transfer().display(),
            noise = self.files.noise,
            long_ids = self.long_ids(),
        )
    }

    fn for_music(&self) -> String {
        format!(
            "[setup]\n\
             boxlength = {length}\n\
             levelmin = {level}\n\
             levelmax = {level}\n\
             zstart = {redshift}\n\
             use_2LPT = yes\n\
             baryons = no\n\n\
             {cosmology}\
             transfer = camb_file\n\
             transfer_file = {transfer}\n\n\
             [random]\n\
             seed[{level}] = {noise}\n\
             grafic_sign = no\n\n\
             [output]\n\
             format = gadget2\n\
             filename = {noise}.ics\n\
             gadget_num_files = {file_count}\n\
             gadget_longids = {long_ids}",
            length = self.box_size.mpc_per_h(),
            level = self.resolution.ilog2(),
            redshift = self.start_redshift as f32,
            cosmology = self.cosmology_section(),
            transfer = self.files.transfer().display(),
            noise = self.files.noise,
            file_count = self.particles().div_ceil(PARTICLES_PER_GADGET_FILE),
            long_ids = self.long_ids(),
        )
    }

    /// Writes the part of the `[cosmology]` section that both codes share.
    fn cosmology_section(&self) -> String {
        let cosmology = self.cosmology;
        let parameters = [
            ("Omega_m", cosmology.omega_m),
            ("Omega_L", 1.0 - cosmology.omega_m),
            ("Omega_b", cosmology.omega_b),
            ("H0", 100.0 * cosmology.h),
            // The codes' versions differ in how they spell the tilt.
            ("n_s", cosmology.n_s),
            ("nspec", cosmology.n_s),
            ("sigma_8", cosmology.sigma_8),
            // The codes default to a massive neutrino.
            ("m_nu1", 0.0),
        ];
        // Single precision keeps rounding errors out of the printed digits.
        let lines = parameters.map(|(name, value)| format!("{name} = {}\n", value as f32));
        format!(
            "[cosmology]\n\
             ParameterSet = none\n\
             {}\
             # This suits an N-body code that has no radiation in its expansion.\n\
             ZeroRadiation = true\n\
             # The table is of all matter, so a run with gas needs another.\n",
            lines.concat()
        )
    }

    fn particles(&self) -> usize {
        self.resolution.pow(3)
    }

    fn long_ids(&self) -> bool {
        self.particles() > u32::MAX as usize
    }
}
