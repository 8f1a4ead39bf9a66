//! Comoving distance, χ(z) = (c/H₀) ∫ dz/E(z), with E² = Ω_m (1 + z)³ + 1 − Ω_m.

use super::interpolate;

/// The speed of light, in km/s.
pub const SPEED_OF_LIGHT: f64 = 299_792.458;
/// H₀, in km/s per Mpc/h.
const HUBBLE_CONSTANT: f64 = 100.0;

/// Converts between redshift and comoving distance in Mpc/h, to a part in a million.
#[derive(Clone, Debug)]
pub struct Distances {
    omega_m: f64,
    /// The points (χ, z), at even steps of z.
    nodes: Vec<(f64, f64)>,
}

impl Distances {
    pub const MAX_REDSHIFT: f64 = 5.0;
    const STEP: f64 = 5e-4;

    pub fn new(omega_m: f64) -> Self {
        let mut distances = Self {
            omega_m,
            nodes: vec![(0.0, 0.0)],
        };
        let steps = (Self::MAX_REDSHIFT / Self::STEP) as usize;
        for step in 0..steps {
            let (distance, z) = distances.nodes[step];
            let midpoint_rate = distances.hubble_rate(z + Self::STEP / 2.0);
            let next_distance = distance + SPEED_OF_LIGHT / midpoint_rate * Self::STEP;
            let next_z = (step + 1) as f64 * Self::STEP;
            distances.nodes.push((next_distance, next_z));
        }
        distances
    }

    /// H(z), in km/s per Mpc/h.
    pub fn hubble_rate(&self, z: f64) -> f64 {
        HUBBLE_CONSTANT * (self.omega_m * (1.0 + z).powi(3) + 1.0 - self.omega_m).sqrt()
    }

    /// The comoving distance to redshift `z`, in Mpc/h.
    pub fn comoving(&self, z: f64) -> f64 {
        let node = ((z / Self::STEP) as usize).min(self.nodes.len() - 2);
        let (near, z_near) = self.nodes[node];
        let (far, _) = self.nodes[node + 1];
        near + (far - near) * (z - z_near) / Self::STEP
    }

    /// The redshift at a comoving `distance` in Mpc/h.
    pub fn redshift(&self, distance: f64) -> f64 {
        interpolate(&self.nodes, distance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The distances are those of `FlatLambdaCDM(H0=100, Om0=0.3).comoving_distance`.
    #[test]
    fn distances_are_astropys() {
        let distances = Distances::new(0.3);
        let published = [
            (0.1, 292.918141),
            (0.5, 1322.037777),
            (1.0, 2312.680164),
            (3.0, 4448.979805),
        ];
        for (z, distance) in published {
            assert!((distances.comoving(z) / distance - 1.0).abs() < 1e-6, "{z}");
            assert!((distances.redshift(distance) - z).abs() < 1e-6, "{z}");
        }
    }

    /// With matter alone, χ = 2 (c/H₀)(1 − 1/√(1 + z)).
    #[test]
    fn distances_follow_einstein_de_sitters_formula() {
        let z = 0.2345_f64;
        let exact = 2.0 * SPEED_OF_LIGHT / HUBBLE_CONSTANT * (1.0 - (1.0 + z).powf(-0.5));
        assert!((Distances::new(1.0).comoving(z) / exact - 1.0).abs() < 1e-6);
    }
}
