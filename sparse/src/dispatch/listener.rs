//! Listeners, which hear of schemas coming and going.
//!
//! Events are queued under the registry's lock and delivered outside it by one thread at a time,
//! so each listener hears them in the order in which they happened.

use alloc::{collections::VecDeque, sync::Arc, vec::Vec};

use super::state::Undo;
use super::table::{Definition, Id};
use super::{Dispatcher, FunctionSchema, Registration};

/// What happened to a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It was registered, or was there when the listener was added.
    Registered,
    /// Its guard was dropped.
    Deregistered,
}

type Listener = Arc<dyn Fn(Event, &FunctionSchema) + Send + Sync>;

#[derive(Default)]
pub(super) struct Listeners {
    all: Vec<(Id, Listener)>,
    pending: VecDeque<(Id, Event, Arc<Definition>)>,
    delivering: bool,
}

impl Listeners {
    pub(super) fn announce(&mut self, event: Event, definition: &Arc<Definition>) {
        self.pending.extend(
            self.all
                .iter()
                .map(|&(id, _)| (id, event, definition.clone())),
        );
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Listener> {
        self.pending.retain(|(addressee, ..)| *addressee != id);
        let index = self.all.iter().position(|(known, _)| *known == id)?;
        Some(self.all.remove(index).1)
    }

    /// Takes the next event and the turn to deliver it, unless a delivery is under way.
    fn take_turn(&mut self) -> Option<(Listener, Event, Arc<Definition>)> {
        let (id, event, definition) = self.pending.pop_front_if(|_| !self.delivering)?;
        let (_, listener) = self.all.iter().find(|(known, _)| *known == id)?;
        self.delivering = true;
        Some((listener.clone(), event, definition))
    }
}

/// Gives up the turn to deliver, even if the listener panics.
struct Turn<'a>(&'a Dispatcher);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.state_mut().listeners.delivering = false;
    }
}

impl Dispatcher {
    /// Tells `listener` of every schema there is, then of each that comes or goes.
    ///
    /// No lock is held while it runs, so it may register and call. An event that arises while a
    /// listener is running is delivered after that one returns, on its thread.
    pub fn add_registration_listener(
        &self,
        listener: impl Fn(Event, &FunctionSchema) + Send + Sync + 'static,
    ) -> Registration {
        let mut state = self.state_mut();
        let id = state.new_id();
        state.listeners.all.push((id, Arc::new(listener)));
        for name in state.names(|_| true) {
            let replay = state
                .definition(&name)
                .map(|it| (id, Event::Registered, it.clone()));
            state.listeners.pending.extend(replay);
        }
        drop(state);
        self.commit(Undo::Listener(id))
    }

    pub(super) fn deliver_events(&self) {
        let next = || self.state_mut().listeners.take_turn();
        while let Some((listener, event, definition)) = next() {
            let _turn = Turn(self);
            listener(event, &definition.schema);
        }
    }
}
