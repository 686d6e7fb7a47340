//! `f64` products from `i8` ones, by Ozaki's second scheme (arXiv 2504.08009).
//!
//! 1. Each line is scaled by a power of two and rounded to whole numbers of at most `bits`, so few that
//!    no sum of their products reaches half of P, the product of the moduli.
//! 2. For each modulus, the matrix cores multiply the numbers' residues, which are bytes.
//! 3. The Chinese remainder theorem gives each sum exactly from its residues.
//!
//! Only the first step errs. With a line's values below 2ᵉ and a column's below 2ᶠ, it moves a sum by at
//! most k · 2^(e + f − bits). One more product, of the magnitudes floored to 7 bits, gives a lower bound
//! on Σ|a·b| to hold that against. Where the error might pass k/2 · 2⁻⁵³ · Σ|a·b|, half of what plain
//! arithmetic allows, or a line is not finite, the tiled kernel computes that patch of the result.

use std::sync::LazyLock;

use tilewise_core::{DType, Mnk, Tiling};

use super::{Outcome, Scheme, staged};
use crate::dense::cost::{self, Estimate, Workgroup};
use crate::dense::forms::{Encoding, Format, Order, Recipe, Workspace};
use crate::dense::launch::Launch;
use crate::dense::problem::Problem;
use crate::dense::tiled;
use crate::runtime::Work;
use crate::shader::{self, Address};
use crate::tensor::Operand;
use crate::{DeviceInfo, Result};

/// The largest numbers up to 256 that share no factor.
const VALUES: [u128; MODULI] = [
    256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197,
];
pub(in crate::dense) const MODULI: usize = 15;
/// P is about 2^117.8, so sums of up to this many bits stay well below half of it.
const SUM_BITS: usize = 116;
/// The longest k in one round. It leaves 51 bits for each factor, and sums of bytes within 2²⁸.
const MOST_DEPTH: usize = 1 << 14;
/// `pack.comp` rounds from a significand of 56 bits.
const MOST_BITS: usize = 55;
/// The side of the patches in `guard.glsl`.
const PATCH: usize = 128;
/// The workspace takes at most this many bytes, and an eighth of the device's memory.
const MOST_WORKSPACE: u64 = 4 << 30;
const REMAINDER_INVOCATIONS: usize = 128;

/// The words of `Moduli` in `residues.glsl`.
pub(in crate::dense) fn moduli() -> &'static [u32] {
    static WORDS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let product: u128 = VALUES.iter().product();
        let entry = |modulus: u128, weight: u128| {
            let power = |limbs: u32| ((1 << (14 * limbs)) % modulus) as f32;
            let powers = [1.0 / modulus as f32, power(1), power(2), power(3)].map(f32::to_bits);
            let limbs = (0..7).map(move |limb| (weight >> (18 * limb)) as u32 & 0x3ffff);
            let fraction = (weight as f64 / product as f64 * f64::from(1 << 20)).round() as u32;
            (powers.into_iter().chain(limbs)).chain([fraction, (modulus as f32).to_bits(), 0, 0, 0])
        };
        // A modulus's weight is 1 modulo itself, and 0 modulo all the others.
        let weight = |modulus: u128| {
            let mut multiples = (1..modulus).map(|count| count * (product / modulus));
            multiples
                .find(|multiple| multiple % modulus == 1)
                .expect("the moduli share no factor")
        };
        let entries = VALUES.map(|modulus| entry(modulus, weight(modulus)));
        entries
            .into_iter()
            .flatten()
            .chain(entry(1, product))
            .collect()
    });
    &WORDS
}

/// The rows and columns of the parts that a round of `size` is taken in, so that their planes fit the
/// workspace.
fn part_size(device: &DeviceInfo, Mnk { mut m, mut n, k }: Mnk) -> [usize; 2] {
    let limits = device.limits();
    let room = MOST_WORKSPACE.min(limits.memory / 8).min(limits.allocation);
    let bytes = |m: u64, n: u64| (MODULI as u64 + 1).saturating_mul((m + n) * k as u64 + m * n);
    // The planes of the results are found by 32-bit strides.
    while (bytes(m as u64, n as u64) > room || m as u64 * n as u64 > 1 << 26) && m.max(n) > PATCH {
        let longer = if m >= n { &mut m } else { &mut n };
        *longer = longer.div_ceil(2).next_multiple_of(PATCH);
    }
    [m, n]
}

/// The time of all but the packing, with workgroups like `group`.
pub(super) fn estimate(device: &DeviceInfo, problem: &Problem, group: &Workgroup) -> Estimate {
    let (Mnk { m, n, k }, planes) = (problem.size, MODULI + 1);
    let rounds = k.div_ceil(MOST_DEPTH).max(1);
    let slice_depth = k.max(1).div_ceil(rounds).next_multiple_of(4);
    let one_round = Problem {
        batch: planes,
        size: Mnk::new(m, n, slice_depth),
        ..*problem
    };
    let bytes = m as f64 * n as f64 * (2 * planes + size_of::<f64>()) as f64;
    let time =
        group.time(device, &one_round, 1) + cost::traffic(device, bytes) + 8.0 * cost::LAUNCH;
    Estimate {
        slice_depth,
        slices_at_once: 1,
        time: time * problem.batch as f64 * rounds as f64,
    }
}

pub(super) fn launch(
    scheme: &Scheme,
    work: &mut Work<'_>,
    workspace: &mut Workspace<'_>,
    problem: &Problem,
    tiling: &Tiling,
) -> Result<()> {
    let (Mnk { m, n, .. }, moduli) = (problem.size, work.table(moduli())?);
    let [rows, columns] = part_size(work.device().info(), problem.size);
    for matrix in 0..problem.batch {
        for top in (0..m).step_by(rows) {
            for left in (0..n).step_by(columns) {
                let part =
                    problem.part(matrix, top..m.min(top + rows), left..n.min(left + columns));
                launch_part(scheme, work, workspace, &part, tiling, moduli)?;
            }
        }
    }
    Ok(())
}

fn launch_part(
    scheme: &Scheme,
    work: &mut Work<'_>,
    workspace: &mut Workspace<'_>,
    problem: &Problem,
    tiling: &Tiling,
    moduli: Address,
) -> Result<()> {
    let (Mnk { m, n, k }, lines) = (problem.size, problem.lines());
    let bits = ((SUM_BITS - k.next_power_of_two().ilog2() as usize) / 2).min(MOST_BITS);
    let format = Format {
        encoding: Encoding::Residues { bits },
        order: Order::Staged,
    };
    let forms = workspace.forms(
        work,
        lines.map(|lines| (lines, Some(Recipe::Packed(format)))),
    )?;
    let forms = forms.map(|form| form.expect("both have a recipe"));
    let planes_from = |first: usize| {
        [0, 1].map(|side| {
            let (mut planes, [.., plane]) = (forms[side].packed(), format.strides(&lines[side]));
            planes.address = planes.address.offset((first * plane) as isize, super::UNIT);
            planes.batch = plane as isize;
            Some(planes)
        })
    };

    // The floored sum L stands for L · 2^(e + f − 14), so the bound holds from L = 2^(68 − bits) on.
    let verdicts = work.zeroed_scratch(m.div_ceil(PATCH) * n.div_ceil(PATCH), 4)?;
    let addresses = [
        moduli,
        forms[0].statistics(),
        forms[1].statistics(),
        verdicts,
    ];
    let mut guard: Vec<_> = addresses.into_iter().flat_map(Address::words).collect();
    guard.extend([bits as u32, 1 << (68 - bits)]);
    let whole = Launch::whole(*problem).with_table(work.table(&guard)?);

    let pitch = n.next_multiple_of(4);
    let residues = workspace.scratch(work, MODULI * m * pitch)?;
    let residues = Operand::rows(residues, DType::I8, [m * pitch, pitch]);
    let bytes = |batch| Launch {
        problem: Problem {
            batch,
            ..problem.plain(residues)
        },
        ..whole
    };
    staged::launch(
        scheme,
        work,
        bytes(1),
        planes_from(MODULI),
        tiling,
        Outcome::Guards,
    )?;
    work.barrier();
    tiled::repair(
        work,
        &whole,
        &tiled::for_patches(work.device().info(), problem, PATCH),
    )?;
    staged::launch(
        scheme,
        work,
        bytes(MODULI),
        planes_from(0),
        tiling,
        Outcome::Residues,
    )?;

    let mut remainders = whole;
    (remainders.problem.a.address, remainders.problem.a.batch) = (residues.address, residues.batch);
    let kernel = remainders.kernel(&shader::DENSE_REMAINDERS, REMAINDER_INVOCATIONS, [0, 0])?;
    let groups = (m * pitch / 4).div_ceil(REMAINDER_INVOCATIONS);
    work.launch(&kernel, groups, remainders.arguments())
}
