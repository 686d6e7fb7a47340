//! Printing views as nested, aligned rows.

use core::fmt::{self, Write};

use super::{Buffer, MatrixViewBase, TensorView, TensorViewBase};
use crate::Element;

/// How many items of a long axis are shown at each end.
const EDGE: usize = 4;

/// Long axes are cut down to their ends unless the flag `#` is given. A precision, as in `{:.2}`,
/// applies to each element.
impl<B: Buffer> fmt::Display for TensorViewBase<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.layout().is_empty() {
            return f.write_str("[]");
        }
        // The first pass only finds the widest element.
        let mut printer = Printer {
            whole: f.alternate(),
            precision: f.precision(),
            width: 0,
        };
        printer.print(&mut Counter(0), self.view(), 0)?;
        printer.print(f, self.view(), 0)
    }
}

impl<B: Buffer> fmt::Debug for TensorViewBase<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}", self.shape(), B::Element::DTYPE)?;
        write!(f, "{self}")
    }
}

impl<B: Buffer> fmt::Display for MatrixViewBase<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&TensorView::from(self.view()), f)
    }
}

impl<B: Buffer> fmt::Debug for MatrixViewBase<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&TensorView::from(self.view()), f)
    }
}

struct Printer {
    whole: bool,
    precision: Option<usize>,
    width: usize,
}

impl Printer {
    fn print<T: Element>(
        &mut self,
        out: &mut dyn Write,
        view: TensorView<'_, T>,
        depth: usize,
    ) -> fmt::Result {
        let shape = view.shape();
        let Some(&len) = shape.first() else {
            return view.iter().try_for_each(|element| self.pad(out, element));
        };
        let hidden = if self.whole || len <= 2 * EDGE + 1 {
            len..len
        } else {
            EDGE..len - EDGE
        };
        let separate = |out: &mut dyn Write| match shape.rank() {
            1 => out.write_str(", "),
            rank => write!(
                out,
                ",{:\n<breaks$}{:indent$}",
                "",
                "",
                breaks = rank - 1,
                indent = depth + 1
            ),
        };
        out.write_char('[')?;
        for index in (0..hidden.start).chain(hidden.end..len) {
            if index == hidden.end {
                separate(out)?;
                out.write_char('…')?;
            }
            if index > 0 {
                separate(out)?;
            }
            self.print(
                out,
                view.select(0, index).map_err(|_| fmt::Error)?,
                depth + 1,
            )?;
        }
        out.write_char(']')
    }

    fn pad<T: Element>(&mut self, out: &mut dyn Write, element: T) -> fmt::Result {
        let mut length = Counter(0);
        self.number(&mut length, element)?;
        self.width = self.width.max(length.0);
        write!(out, "{:1$}", "", self.width - length.0)?;
        self.number(out, element)
    }

    fn number<T: Element>(&self, out: &mut dyn Write, element: T) -> fmt::Result {
        match self.precision {
            Some(digits) => write!(out, "{element:.digits$}"),
            // `Debug` prints a very large or small real with an exponent, where `Display` would
            // print up to 300 zeros.
            None if !T::DTYPE.is_complex() => write!(out, "{element:?}"),
            None => write!(out, "{element}"),
        }
    }
}

/// Counts the bytes written to it.
struct Counter(usize);

impl Write for Counter {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text.len();
        Ok(())
    }
}
