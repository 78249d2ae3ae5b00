package keyspace

import (
	"fmt"

	"github.com/roq-go/roq/bsonproto"
)

// A move is driven by its target's leader, one [Step] at a time. Only three facts outlive a crash: the source's handover
// and the target's takeover, each a [Home] in that Exchange's log, and the GCM's finished map. They are committed in this
// order, so no key ever has two homes. After any failure the target begins again, which is safe because the source keeps
// its tables for the range until it has seen the finished map.
//
// An Exchange's tables are all that it remembers for each key beside its messages: IDs, last values and delayed messages.

// Home is what an Exchange's own log says about its keys. It takes messages for those, and for no others.
type Home struct {
	// Version is that of the map which gives the Exchange these Keys. During a move, it is one above the GCM's.
	Version int64
	Keys    bsonproto.KeyRange
}

// Step is what an Exchange's leader must do next about its keys.
type Step int

// The steps.
const (
	// Rest waits for another map.
	Rest Step = iota
	// Adopt commits the range that the map gives the Exchange, with no handover. It starts a new queue, and follows the
	// loss of another Exchange or of the end of this one's log.
	Adopt
	// Tidy drops from the tables all keys but the Exchange's own: those that have moved away, and what a failed copy left.
	Tidy
	// Copy copies the source's tables for the range, while the source goes on taking its messages.
	Copy
	// Cut has the source commit its handover, and copies what has changed since the Copy.
	Cut
	// TakeOver commits a fence on the source's log, and then the Exchange's wider range.
	TakeOver
)

// Progress is what a leader remembers between steps. A new leader, or one whose step has failed, starts with the zero value.
type Progress struct {
	version int64
	last    Step
}

// Next returns an Exchange's next step, and the progress once that has succeeded. The map may be out of date. The returned
// Home is the one that an Adopt or a TakeOver commits.
func (p Progress) Next(exchange int, home Home, m bsonproto.KeyMap) (Step, Home, Progress) {
	if p.version != m.Version {
		p = Progress{version: m.Version}
	}
	switch own := RangeOf(m, exchange); {
	case home.Version > m.Version:
		return Rest, home, p
	case home.Keys != own:
		return Adopt, Home{m.Version, own}, p
	case p.last < Tidy:
		return Tidy, home, Progress{m.Version, Tidy}
	case m.Move == nil || m.Move.Target != exchange:
		return Rest, home, p
	}
	p.last++
	return p.last, Home{m.Version + 1, Span(home.Keys, m.Move.KeyRange)}, p
}

// HandOver returns the Home that an Exchange must have committed before it ends the copy for the move that leads to a
// version. That is its present one if it has handed over before. It fails if the Exchange is not ready for that move.
func HandOver(exchange int, home Home, m bsonproto.KeyMap, version int64) (Home, error) {
	switch {
	case m.Move == nil || m.Move.Source != exchange || m.Version+1 != version || home.Version > version:
		return home, fmt.Errorf("it knows of no move to version %d of the key map", version)
	case home.Version == version:
		return home, nil
	case home.Keys != RangeOf(m, exchange):
		return home, fmt.Errorf("it has yet to adopt version %d of the key map", m.Version)
	}
	return Home{version, without(home.Keys, m.Move.KeyRange)}, nil
}

// HasTakenOver reports whether an Exchange's home shows that the map's move can be finished.
func HasTakenOver(exchange int, home Home, m bsonproto.KeyMap) bool {
	return m.Move != nil && m.Move.Target == exchange && home.Version == m.Version+1
}
