//! Reads the number in a cell, in the spellings of programs and of spreadsheets in any country.
//!
//! `3,200` and `3.200` can each be 3.2 or 3200. Only a table's other numbers can tell which.

/// What comes between a number's whole part and its fraction. The other mark may part thousands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// Returns the mark that some of these cells must have, unless others must have the other.
    pub fn shown_by<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut marks = cells
            .map(without_trailing_comma)
            .filter_map(Self::certain_in);
        let first = marks.next()?;
        marks.all(|mark| mark == first).then_some(first)
    }

    /// Returns the mark of a number that can be read in only one way, such as `0,150` or `1,200.5`.
    fn certain_in(cell: &str) -> Option<Self> {
        match (Self::Point.read(cell), Self::Comma.read(cell)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }

    /// Reads a number that has this decimal mark, and the other only between groups of three
    /// digits.
    fn read(self, cell: &str) -> Option<f64> {
        let (decimal, thousands) = match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        if !cell.contains(thousands) {
            return parse_number(cell);
        }
        let (whole, fraction) = cell.split_once(decimal).unwrap_or((cell, ""));
        if fraction.contains(thousands) || !is_in_threes(whole, thousands) {
            return None;
        }
        parse_number(&cell.replace(thousands, ""))
    }
}

/// Tells whether a whole number is written as `12,345,678` is, with this mark for the commas.
fn is_in_threes(whole: &str, thousands: char) -> bool {
    let mut groups = whole.trim_start_matches(['+', '-', '−']).split(thousands);
    let first = groups.next().unwrap_or_default();
    let is_three_digits =
        |group: &str| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit());
    (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(is_three_digits)
}

/// Reads a number whose thousands may be parted. It goes by the `usual` mark if it can be read in
/// two ways, and where none is known, its only mark is taken to be decimal.
pub(super) fn parse_grouped(cell: &str, usual: Option<DecimalMark>) -> Option<f64> {
    let cell = without_trailing_comma(cell);
    usual
        .and_then(|mark| mark.read(cell))
        .or_else(|| parse_number(cell))
        .or_else(|| DecimalMark::certain_in(cell)?.read(cell))
}

/// A cell ends in a comma where a row such as `1.5, 2.5` has been split at its blanks.
fn without_trailing_comma(cell: &str) -> &str {
    cell.strip_suffix(',').unwrap_or(cell)
}

/// Reads a finite number, with a decimal point or a decimal comma.
pub(in crate::io) fn parse_number(cell: &str) -> Option<f64> {
    let number: f64 = cell.parse().or_else(|_| respelled(cell).parse()).ok()?;
    number.is_finite().then_some(number)
}

/// Fortran writes exponents with a D, and some spreadsheets part thousands with a no-break space.
fn respelled(cell: &str) -> String {
    cell.replace(['\u{a0}', '\u{202f}'], "")
        .replace(',', ".")
        .replace('−', "-")
        .replace(['d', 'D'], "e")
}
