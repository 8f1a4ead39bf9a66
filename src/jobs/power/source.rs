//! A field whose spectrum is wanted: its box, its window and a survey's mask.

use anyhow::{Result, bail, ensure};

use super::NoiseLevels;
use crate::datasets::survey::SurveyFile;
use crate::grid::{BoxSize, Filter, Grid, Lattice, Modes, Scheme};
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role};
use crate::observe::survey::Quantity;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// Which mass-assignment window to divide out of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// That of the scheme which the file records or its name gives, if there is one.
    Recorded,
    /// The window stays in, whatever the file says.
    Kept,
    Of(Scheme),
}

/// A field that is open, but whose values are not yet read.
pub(super) struct Source<'a> {
    address: &'a FieldAddress,
    stack: FieldStack,
    scheme: Option<Scheme>,
    survey: Option<SurveyFile>,
}

/// A field's modes, with its window still in them.
pub(super) struct Transformed {
    modes: Modes,
    pub scheme: Option<Scheme>,
    pub noise: NoiseLevels,
}

impl<'a> Source<'a> {
    /// Opens a field and logs what is taken for its box and its window. The file of its `partner`
    /// in a cross-spectrum may be the one that knows the box.
    pub fn open(
        address: &'a FieldAddress,
        window: Window,
        stated_box: Option<BoxSize>,
        partner: Option<&FieldAddress>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let box_rule = BoxRule {
            stated: stated_box,
            fallback: partner.and_then(recorded_box),
        };
        let stack = FieldStack::open(address, Role::Any.dataset(), box_rule)?;
        let mut survey = None;
        if stack.provenance.is_survey {
            survey = Some(open_survey(address)?);
        }

        let (scheme, window_in_words) = choose_scheme(address, &stack, window);
        progress.note(&format!(
            "{address}: box: {}; window removed: {window_in_words}",
            stack.box_size
        ));
        Ok(Self {
            address,
            stack,
            scheme,
            survey,
        })
    }

    pub fn lattice(&self) -> Lattice {
        Lattice::on_host(self.stack.grid, self.stack.box_size)
    }

    pub fn is_survey(&self) -> bool {
        self.survey.is_some()
    }

    /// Refuses a second field whose cells are not this one's.
    pub fn check_goes_with(&self, other: &Self) -> Result<()> {
        let describe = |source: &Self| {
            let FieldStack { grid, box_size, .. } = &source.stack;
            format!("{} has {grid}³ cells in {box_size}", source.address)
        };
        let is_same_box = self.stack.box_size.matches(other.stack.box_size);
        ensure!(
            is_same_box && self.stack.grid == other.stack.grid,
            "{}, but {}; a cross-spectrum needs two fields of one box, on one grid",
            describe(self),
            describe(other)
        );
        if let (Some(survey), Some(other_survey)) = (&self.survey, &other.survey) {
            ensure!(
                survey.frame.matches(&other_survey.frame),
                "{} and {} lie differently on the sky; grid one catalogue again, and give the \
                 other file as {}",
                self.address,
                other.address,
                Choice::Like
            );
        }
        Ok(())
    }

    /// Reads the field as δ, and transforms what lies inside `mask`.
    pub fn transform(
        self,
        mask: Option<&SurveyMask>,
        progress: &dyn Progress,
    ) -> Result<Transformed> {
        let lattice = self.lattice();
        let noise = NoiseLevels::recorded(&self.stack);
        let (field, provenance) = self.stack.into_overdensity()?;
        provenance.tell(self.address, progress)?;

        let mut delta = lattice.grid(&field);
        if let Some(mask) = mask {
            // The power is then divided by the mask's share of the box.
            delta = delta * &mask.cells / mask.share.sqrt() as f32;
        }
        Ok(Transformed {
            modes: delta.modes(),
            scheme: self.scheme,
            noise,
        })
    }
}

impl Transformed {
    /// Gives Re(a b*) for each mode, with both windows divided out.
    pub fn products_with(&self, other: &Self) -> Filter {
        let products = self.modes.cross(&other.modes);
        products.without_windows(self.scheme, other.scheme)
    }
}

/// The cells that a survey observed. Its fields are zero or mere guesses elsewhere, which would
/// dilute a spectrum of the whole box.
pub(super) struct SurveyMask {
    cells: Grid,
    /// This is the mask's share of the box.
    pub share: f64,
}

impl SurveyMask {
    /// Finds the cells that are in the masks of all the surveys among `sources`, if there are any.
    pub fn of(sources: &[&Source], lattice: &Lattice) -> Result<Option<Self>> {
        if !sources.iter().any(|source| source.is_survey()) {
            return Ok(None);
        }
        let mut cells = lattice.constant(1.0);
        for survey in sources.iter().flat_map(|source| &source.survey) {
            cells = cells * lattice.upload(survey.read("mask", None, Quantity::Density)?);
        }
        let cells = cells.stored();
        let share = cells.mean()?;
        ensure!(share > 0.0, "no cell is inside the survey's mask");
        Ok(Some(Self { cells, share }))
    }
}

fn recorded_box(address: &FieldAddress) -> Option<BoxSize> {
    let stack = FieldStack::open(address, Role::Any.dataset(), BoxRule::default());
    Some(stack.ok()?.box_size)
}

/// Opens a survey's file, and refuses an address that could mean its matter or its galaxies.
fn open_survey(address: &FieldAddress) -> Result<SurveyFile> {
    let file = SurveyFile::open(&address.path)?;
    if let Some(name) = &address.dataset {
        file.check_is_overdensity(name)?;
        return Ok(file);
    }
    if let Some(matter) = file.matter_dataset() {
        let path = address.path.display();
        bail!(
            "{path}: it holds both a survey's matter and its galaxies; name one, as \
             {path}:{matter} or {path}:delta"
        );
    }
    Ok(file)
}

/// Chooses the scheme whose window is divided out, and says in words where it comes from.
fn choose_scheme(
    address: &FieldAddress,
    stack: &FieldStack,
    window: Window,
) -> (Option<Scheme>, String) {
    let recorded = stack.provenance.scheme;
    let provenance = stack.provenance.clone();
    let known = provenance.or_named(address, Role::Observation).scheme;
    let scheme = match window {
        Window::Recorded => known,
        Window::Kept => None,
        Window::Of(scheme) => Some(scheme),
    };

    let remark = match (window, known) {
        (Window::Recorded, None) => {
            format!(" (the file gives no scheme; {} names one)", Choice::Mas)
        }
        (Window::Recorded, Some(_)) if recorded.is_none() => {
            format!(" (going by the file's name; {} overrules it)", Choice::Mas)
        }
        (Window::Of(stated), Some(known)) if stated != known => {
            format!(" (though the file says {})", known.name())
        }
        _ => String::new(),
    };
    let name = scheme.map_or("none", Scheme::name);
    (scheme, format!("{name}{remark}"))
}
