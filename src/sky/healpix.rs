//! HEALPix's equal-area pixels (Górski et al. 2005), numbered along rings from the north pole.

use std::f64::consts::{FRAC_2_PI, PI, TAU};
use std::ops::Range;

use super::Vector;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Healpix {
    pub nside: usize,
}

struct Ring {
    first: usize,
    count: usize,
    z: f64,
    /// The first centre's longitude, in pixels.
    offset: f64,
}

/// Where a direction lies among the lines that bound the pixels.
struct Diagonals {
    /// The lines passed of those that rise with longitude, and of those that fall.
    rising: usize,
    falling: usize,
    /// In a polar cap, the quarter of longitude.
    quarter: Option<usize>,
}

impl Healpix {
    /// The one with this many pixels.
    pub fn of_map(pixels: usize) -> Option<Self> {
        Some(Self {
            nside: (pixels / 12).isqrt(),
        })
        .filter(|grid| grid.nside > 0 && grid.pixels() == pixels)
    }

    /// The coarsest, in powers of two, whose pixels are at most this wide.
    pub fn resolving(radians: f64, max_nside: usize) -> Self {
        Self {
            nside: (((PI / 3.0).sqrt() / radians).min(max_nside as f64).ceil() as usize)
                .next_power_of_two(),
        }
    }

    pub fn pixels(self) -> usize {
        12 * self.nside * self.nside
    }

    /// In steradians.
    pub fn pixel_area(self) -> f64 {
        2.0 * TAU / self.pixels() as f64
    }

    /// No point of a pixel is further from its centre, in radians.
    pub fn pixel_reach(self) -> f64 {
        1.07 / self.nside as f64
    }

    pub fn pixel(self, direction: Vector) -> usize {
        let (
            n,
            Diagonals {
                rising,
                falling,
                quarter,
            },
        ) = (self.nside, self.diagonals(direction));
        let Some(quarter) = quarter else {
            let ring = self.ring(2 * n + rising - falling);
            return ring.first
                + (rising + falling + 7 * n + 1 + usize::from(ring.offset == 0.0)) / 2 % (4 * n);
        };
        let from_pole = rising + falling + 1;
        let ring = self.ring(if direction.z > 0.0 {
            from_pole
        } else {
            4 * n - from_pole
        });
        ring.first + quarter * from_pole + rising
    }

    /// The pixel's number in the other ordering, for an `nside` that is a power of two.
    pub fn nested_pixel(self, direction: Vector) -> usize {
        let (
            n,
            Diagonals {
                rising,
                falling,
                quarter,
            },
        ) = (self.nside, self.diagonals(direction));
        let (face, x, y) = match quarter {
            Some(quarter) if direction.z > 0.0 => (quarter, n - 1 - falling, n - 1 - rising),
            Some(quarter) => (quarter + 8, rising, falling),
            None => {
                let face = match (rising / n).cmp(&(falling / n)) {
                    std::cmp::Ordering::Less => rising / n % 4,
                    std::cmp::Ordering::Equal => rising / n % 4 + 4,
                    std::cmp::Ordering::Greater => falling / n % 4 + 8,
                };
                (face, falling % n, n - 1 - rising % n)
            }
        };
        let spread = |value: usize| {
            (0..n.ilog2())
                .map(|bit| (value >> bit & 1) << (2 * bit))
                .sum::<usize>()
        };
        face * n * n + spread(x) + 2 * spread(y)
    }

    fn diagonals(self, direction: Vector) -> Diagonals {
        let (n, z) = (self.nside as f64, direction.z);
        let turned = direction.y.atan2(direction.x) * FRAC_2_PI;
        let quarters = (if turned < 0.0 { turned + 4.0 } else { turned }).min(4.0 - 1e-12);
        if z.abs() <= 2.0 / 3.0 {
            let [rising, falling] =
                [-0.75, 0.75].map(|slope| (n * (0.5 + quarters + slope * z)) as usize);
            return Diagonals {
                rising,
                falling,
                quarter: None,
            };
        }
        let depth = (n * (3.0 * (1.0 - z.abs()).max(0.0)).sqrt()).min(n - 1e-9);
        let [rising, falling] =
            [quarters.fract(), 1.0 - quarters.fract()].map(|share| (share * depth) as usize);
        Diagonals {
            rising,
            falling,
            quarter: Some(quarters as usize),
        }
    }

    /// Rings count from 1 to 4 nside − 1.
    fn ring(self, number: usize) -> Ring {
        let (n, from_pole) = (self.nside, number.min(4 * self.nside - number));
        if from_pole >= n {
            let (first, z) = (
                2 * n * (n - 1) + 4 * n * (number - n),
                (4.0 - 2.0 * number as f64 / n as f64) / 3.0,
            );
            return Ring {
                first,
                count: 4 * n,
                z,
                offset: if (number - n).is_multiple_of(2) {
                    0.5
                } else {
                    0.0
                },
            };
        }
        let (count, height) = (
            4 * from_pole,
            1.0 - (from_pole as f64 / n as f64).powi(2) / 3.0,
        );
        match number < n {
            true => Ring {
                first: 2 * from_pole * (from_pole - 1),
                count,
                z: height,
                offset: 0.5,
            },
            false => Ring {
                first: self.pixels() - 2 * from_pole * (from_pole + 1),
                count,
                z: -height,
                offset: 0.5,
            },
        }
    }

    pub fn centre(self, pixel: usize) -> Vector {
        let (n, cap) = (self.nside, 2 * self.nside * (self.nside - 1));
        let from_pole = |pixel: usize| (1 + 2 * pixel).isqrt().div_ceil(2);
        let ring = self.ring(match pixel {
            _ if pixel < cap => from_pole(pixel),
            _ if pixel < self.pixels() - cap => n + (pixel - cap) / (4 * n),
            _ => 4 * n - from_pole(self.pixels() - 1 - pixel),
        });
        let (sin, cos) =
            (TAU * ((pixel - ring.first) as f64 + ring.offset) / ring.count as f64).sin_cos();
        let across = (1.0 - ring.z * ring.z).sqrt();
        Vector::new(across * cos, across * sin, ring.z)
    }

    /// The pixels whose centres lie within `radius` radians.
    pub fn disc(self, centre: Vector, radius: f64) -> impl Iterator<Item = Range<usize>> {
        let (n, colatitude) = (self.nside as f64, centre.z.clamp(-1.0, 1.0).acos());
        let ring_at = |colatitude: f64| match colatitude.clamp(0.0, PI).cos() {
            z if z > 2.0 / 3.0 => n * (3.0 * (1.0 - z)).sqrt(),
            z if z < -2.0 / 3.0 => n * (4.0 - (3.0 * (1.0 + z)).sqrt()),
            z => n * (2.0 - 1.5 * z),
        };
        let rings = (ring_at(colatitude - radius).ceil() as usize).max(1)
            ..=(ring_at(colatitude + radius) as usize).min(4 * self.nside - 1);
        let (longitude, across, cos_radius) = (
            centre.y.atan2(centre.x),
            centre.x.hypot(centre.y),
            radius.min(PI).cos(),
        );
        rings.flat_map(move |number| {
            let Ring {
                first,
                count,
                z,
                offset,
            } = self.ring(number);
            let cosine = (cos_radius - z * centre.z) / (across * (1.0 - z * z).sqrt()).max(1e-300);
            let place = |side: f64| {
                (longitude + side * cosine.clamp(-1.0, 1.0).acos()) / TAU * count as f64 - offset
            };
            let (start, end) = (place(-1.0).ceil() as i64, place(1.0).floor() as i64 + 1);
            let (length, start) = (
                ((end - start) as usize).min(count),
                start.rem_euclid(count as i64) as usize,
            );
            [
                first + start..first + count.min(start + length),
                first..first + (start + length).saturating_sub(count),
            ]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sky::direction;

    #[test]
    fn pixels_are_healpys() {
        for (ra, dec, ring, nested) in [
            (10.3, 41.2, 8327, 2708),
            (194.95, 27.98, 13067, 10379),
            (359.9, -72.5, 48047, 45333),
            (120.0, 89.5, 1, 8191),
            (266.4, -28.94, 36413, 28830),
        ] {
            let (grid, at) = (Healpix { nside: 64 }, direction(ra, dec));
            assert_eq!((grid.pixel(at), grid.nested_pixel(at)), (ring, nested));
        }
    }

    #[test]
    fn centres_lie_in_their_pixels_and_discs_hold_the_near_ones() {
        for nside in [1, 3, 8] {
            let grid = Healpix { nside };
            assert!((0..grid.pixels()).all(|pixel| grid.pixel(grid.centre(pixel)) == pixel));
            for (centre, radius) in [
                (direction(1.0, 3.0), 0.4),
                (direction(200.0, -80.0), 0.9),
                (Vector::z(), 0.3),
            ] {
                let mut found: Vec<_> = grid.disc(centre, radius).flatten().collect();
                found.sort();
                let near =
                    (0..grid.pixels()).filter(|&pixel| grid.centre(pixel).angle(&centre) < radius);
                assert_eq!(found, near.collect::<Vec<_>>());
            }
        }
    }
}
