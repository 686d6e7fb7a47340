//! Four graph algorithms as products over semirings: breadth-first search, shortest paths, connected
//! components and triangle counting. Each is checked against plain loops.
//!
//! `cargo run --release --example graphs -- [DEVICE] [FILE]`
//!
//! The graph is undirected. An entry (i, j) of the file's square matrix joins i and j, and its
//! magnitude adds to the length of that edge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::error::Error;

use tilewise::sparse::{generate, ops};
use tilewise::{Array, Context, Coo, Csr, MatmulOptions, Semiring, SparseTensor, Tensor, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A search pulls while its frontier holds more than one in so many of the vertices.
const PULL_SHARE: usize = 32;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    println!("{}", run(&context, arguments.next().as_deref())?);
    Ok(())
}

pub(crate) fn run(context: &Context, file: Option<&str>) -> Result<String> {
    let edges = undirected(&match file {
        Some(file) => io::read(file)?.into_sparse()?,
        None => generate::rmat(11, 4, 1)?,
    })?;
    let graph = Graph::new(context, &edges)?;
    let (levels, distances) = (graph.search()?, graph.distances()?);
    let (labels, triangles) = (graph.components()?, graph.triangles()?);

    let mut hops = vec![f32::INFINITY; graph.order];
    for (level, vertices) in levels.iter().enumerate() {
        for &vertex in context.download(vertices)?.into_csr::<f32>()?.indices() {
            hops[vertex as usize] = level as f32;
        }
    }
    let wrong = [
        ("search", hops != dijkstra(&edges, graph.source, |_| 1.0)),
        (
            "distances",
            distances != dijkstra(&edges, graph.source, |length| length),
        ),
        ("components", labels != union_find(&edges)),
        ("triangles", triangles != count_triangles(&edges)),
    ];
    if let Some((job, _)) = wrong.iter().find(|(_, is_wrong)| *is_wrong) {
        return Err(format!("the {job} and plain loops disagree").into());
    }
    let farthest = distances
        .into_iter()
        .filter(|it| it.is_finite())
        .fold(0.0, f32::max);
    let roots = (0..graph.order).filter(|&vertex| labels[vertex] == vertex as f32);
    Ok(format!(
        "{} components and {triangles} triangles; from vertex {}, at most {} hops and a distance of {farthest}",
        roots.count(),
        graph.source,
        levels.len() - 1,
    ))
}

/// The symmetric matrix of the edges' lengths, without loops. A stored zero is no edge.
pub(crate) fn undirected(a: &Csr<f32>) -> Result<Csr<f32>> {
    // The labels of components are vertex numbers in `f32`.
    if a.shape().0 != a.shape().1 || !(1..=1 << 24).contains(&a.shape().0) {
        return Err("the matrix must be square, with between 1 and 2²⁴ rows".into());
    }
    let edges = a.entries().filter(|&(i, j, value)| i != j && value != 0.0);
    let both_ways = edges.flat_map(|(i, j, value)| [(i, j, value.abs()), (j, i, value.abs())]);
    Ok(Coo::from_triplets(a.shape(), both_ways)?.to_csr()?)
}

/// A graph on a device.
pub(crate) struct Graph<'a> {
    context: &'a Context,
    order: usize,
    /// The vertex with the most edges, from which paths start.
    source: usize,
    /// The edges, and a loop of length zero at each vertex, through which it keeps what it has.
    edges: Array,
    /// Each edge once, from its higher vertex to its lower.
    lower: Array,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(context: &'a Context, edges: &Csr<f32>) -> Result<Self> {
        let order = edges.shape().0;
        let loops: Csr<f32> = ops::diags((order, order), &[(0, &[0.0])])?;
        let most_edges = (0..order).min_by_key(|&vertex| Reverse(neighbours(edges, vertex).len()));
        Ok(Self {
            context,
            order,
            source: most_edges.unwrap_or_default(),
            edges: context.upload(&ops::add(edges, &loops, context)?)?,
            lower: context.upload(&ops::filter(edges, |i, j, _| j < i, context)?)?,
        })
    }

    /// The vertices at each number of hops from the source, as sparse vectors.
    pub(crate) fn search(&self) -> Result<Vec<Array>> {
        let context = self.context;
        let start = Csr::new(
            (1, self.order),
            vec![0, 1],
            vec![self.source as u32],
            vec![1.0f32],
        )?;
        let (mut frontier, mut seen) = (context.upload(&start)?, context.upload(&start)?);
        let mut levels = Vec::new();
        let is_pulled = |frontier: &Array| frontier.stored() > self.order / PULL_SHARE;
        while frontier.stored() > 0 {
            // The matrix is symmetric, so its transpose is the same graph, stored by columns. A vector
            // is pushed along rows, and pulled through columns.
            let edges = match is_pulled(&frontier) {
                true => self.edges.view().transposed(),
                false => self.edges.view(),
            };
            let step = over(Semiring::OrAnd).with_complemented_mask(&seen);
            let next = context.matmul_with(&frontier, &edges, step)?;
            // An edge leads back by one level at most. So the older levels are forgotten once keeping
            // them in the mask would cost more than the step itself. A pull would read all their edges.
            let is_cheap = seen.stored() < 4 * next.stored() || is_pulled(&next);
            seen = context.add(if is_cheap { &seen } else { &frontier }, &next)?;
            levels.push(std::mem::replace(&mut frontier, next));
        }
        Ok(levels)
    }

    /// The length of the shortest path from the source to each vertex, by Bellman and Ford's method.
    pub(crate) fn distances(&self) -> Result<Vec<f32>> {
        let start = |[vertex]: [usize; 1]| {
            if vertex == self.source {
                0.0
            } else {
                f32::INFINITY
            }
        };
        self.settle(Semiring::MinPlus, &Tensor::from_fn([self.order], start)?)
    }

    /// For each vertex, the least vertex that it is connected to.
    pub(crate) fn components(&self) -> Result<Vec<f32>> {
        let own_numbers = Tensor::from_fn([self.order], |[vertex]| vertex as f32)?;
        self.settle(Semiring::MinSecond, &own_numbers)
    }

    /// Multiplies by the edges until no element falls any further.
    fn settle(&self, semiring: Semiring, start: &Tensor<f32>) -> Result<Vec<f32>> {
        let (context, mut x) = (self.context, self.context.upload(start)?);
        loop {
            let next = context.matmul_with(&self.edges, &x, over(semiring))?;
            if context.to_f64(&context.sum(&context.less(&next, &x)?)?)? == 0.0 {
                return Ok(context.to_vec(&x)?);
            }
            x = next;
        }
    }

    /// The number of triangles: for each edge, the lower neighbours that both its ends have.
    pub(crate) fn triangles(&self) -> Result<u64> {
        let (context, lower) = (self.context, &self.lower);
        let at_edges = over(Semiring::PlusPair).with_mask(lower);
        let shared = context.matmul_with(lower, &lower.view().transposed(), at_edges)?;
        // The total may be too large for `f32` to hold exactly, so the host adds up the rows.
        let rows: Vec<f32> = context.to_vec(&context.sum_along(&shared, 1)?)?;
        Ok(rows.into_iter().map(|count| count as u64).sum())
    }
}

fn over<'a>(semiring: Semiring) -> MatmulOptions<'a> {
    MatmulOptions::new().with_semiring(semiring)
}

fn neighbours(edges: &Csr<f32>, vertex: usize) -> &[u32] {
    edges.row(vertex).unwrap_or_default().0
}

fn dijkstra(edges: &Csr<f32>, source: usize, length: fn(f32) -> f32) -> Vec<f32> {
    let mut distances = vec![f32::INFINITY; edges.shape().0];
    // The bits of floats that are not negative are ordered as the floats are.
    let mut queue = BinaryHeap::from([Reverse((0f32.to_bits(), source))]);
    while let Some(Reverse((bits, vertex))) = queue.pop() {
        if f32::from_bits(bits) < distances[vertex] {
            distances[vertex] = f32::from_bits(bits);
            let (others, values) = edges.row(vertex).unwrap_or_default();
            for (&other, &value) in others.iter().zip(values) {
                let distance = distances[vertex] + length(value);
                queue.push(Reverse((distance.to_bits(), other as usize)));
            }
        }
    }
    distances
}

fn union_find(edges: &Csr<f32>) -> Vec<f32> {
    fn root(parents: &mut [usize], mut vertex: usize) -> usize {
        while parents[vertex] != vertex {
            parents[vertex] = parents[parents[vertex]];
            vertex = parents[vertex];
        }
        vertex
    }

    let mut parents: Vec<_> = (0..edges.shape().0).collect();
    for (i, j, _) in edges.entries() {
        let (i, j) = (root(&mut parents, i), root(&mut parents, j));
        parents[i.max(j)] = i.min(j);
    }
    let labels = (0..parents.len()).map(|vertex| root(&mut parents, vertex) as f32);
    labels.collect()
}

fn count_triangles(edges: &Csr<f32>) -> u64 {
    let closing = |(i, j, _): (usize, usize, f32)| {
        let lower = neighbours(edges, j)
            .iter()
            .take_while(|&&k| (k as usize) < j);
        lower
            .filter(|k| neighbours(edges, i).binary_search(k).is_ok())
            .count() as u64
    };
    edges.entries().filter(|(i, j, _)| j < i).map(closing).sum()
}
