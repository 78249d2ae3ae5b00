package client

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Start is where a subscriber of a durable queue begins: [FromStart], [FromTime], [Since], [FromLatest],
// [FromLast] or a [Position].
type Start interface{ origin() origin }

// origin is a Start in the form that a [wire.Hello] needs. The zero value means now.
type origin struct {
	start  wire.Start
	micros int64
	since  time.Time
	// saved is set only for a subscriber that resumes from a Position.
	saved Position
	// latest, if it is not 0, is how many messages before each of ends to begin. [tracker.locate] finds those ends.
	latest int64
	ends   Position
	// last is set for [FromLast].
	last bool
}

func originOf(start Start) origin {
	if start == nil {
		return origin{}
	}
	return start.origin()
}

func (o origin) origin() origin { return o }

// FromStart begins with the oldest message that is still stored.
const FromStart oldest = true

type oldest bool

func (oldest) origin() origin { return origin{start: wire.FromOffset} }

// FromTime begins with the oldest stored message that an Exchange took at or after t, by its own clock.
func FromTime(t time.Time) Start { return origin{start: wire.FromTime, micros: t.UnixMicro()} }

// Since is "from now" for a subscriber that opens late, as after waiting for its queue. It begins where
// the queue was when this process got t from [time.Now], and no wall clock has a say in that. If
// messages were arriving at t, it may begin earlier by a quarter of the time that has passed.
func Since(t time.Time) Start { return origin{start: wire.FromTime, micros: t.UnixMicro(), since: t} }

// FromLatest begins with the newest n messages of each Exchange, whether or not they match. If n is not
// positive, that is now.
func FromLatest(n int) Start {
	if n <= 0 {
		return origin{}
	}
	return origin{start: wire.FromOffset, latest: int64(n)}
}

// fill makes hello ask for o at the Exchange of this epoch.
func (o origin) fill(hello *wire.Hello, epoch int64) {
	switch offset := o.saved.offset(epoch); {
	case o.latest > 0:
		hello.From, hello.Offset = wire.FromOffset, max(o.ends.offset(epoch)-o.latest, 0)
	case !o.resumes():
		hello.From, hello.Time, hello.Since = o.start, o.micros, o.since
	case offset != offsetFinished:
		hello.From, hello.Offset, hello.History = wire.FromOffset, offset, o.saved.histories[epoch]
	}
}

func (o origin) resumes() bool { return o.saved.queue != "" }

// readsValues reports whether a subscriber that begins at o gets last values first.
func (o origin) readsValues() bool { return o.last || o.saved.inValues }

// needsCut reports whether o is a moment or the oldest message, on which a keyed queue's Exchanges may disagree.
func (o origin) needsCut(queue Queue) bool {
	isOldest := o.start == wire.FromOffset && !o.resumes() && o.latest == 0
	return queue.Keyed != nil && (o.start != wire.FromOffset || isOldest && len(queue.Exchanges) > 1)
}

// check says why a subscriber of this queue cannot begin at o.
func (o origin) check(queue Queue) error {
	switch {
	case o.start != wire.FromNow && queue.Storage == nil:
		return fmt.Errorf("%w, and stores nothing to replay: use a durable queue", ErrTransient)
	case o.latest > 0 && o.ends.queue == "":
		return errors.New("only a subscriber can begin with the latest messages: give a time or a position")
	case o.resumes() && o.saved.queue != queue.ID:
		return errors.New("the position belongs to another queue, or to an earlier one of this name: start without it")
	case o.readsValues():
		return checkKeepsLast(queue)
	}
	return nil
}

// checkRewind says why no group or name can be rewound to o.
func (o origin) checkRewind() error {
	if o.readsValues() {
		return errors.New("only a new subscriber can begin with the last values: rewind to the start, now, a time or another position")
	}
	if at := time.UnixMicro(o.micros); at.After(time.Now()) {
		return fmt.Errorf("cannot rewind to %s, which is in the future", at.UTC().Format(time.RFC3339))
	}
	return nil
}

// Position is a place in a durable queue, from which a later subscriber can go on. If the queue has
// lost its end since, as by a restore, that subscriber gets a [Gap] or an error. It is saved as
// a short text. As a [Start], the zero Position means now.
type Position struct {
	queue string // the queue's ID
	// offsets has, by epoch, how many of each Exchange's messages were read. An Exchange without an
	// entry is finished if its epoch is at most floorEpoch, and else unread.
	offsets    map[int64]int64
	floorEpoch int64
	// histories has, by epoch, the history of the last message that was read, where that is known. A
	// history is a random ID that each new leader gives to the messages that it stores. It tells them
	// from other messages that get the same offsets after a restore.
	histories map[int64]int64
	// inValues is set until a subscriber from [FromLast] has had the last values. nextValue is then the lowest ID of
	// a key that it has not passed.
	inValues  bool
	nextValue keyspace.KeyID
}

// QueueID returns the [Queue.ID] of the queue that p belongs to, or "" for the zero Position.
func (p Position) QueueID() string { return p.queue }

// offsetFinished is the offset of an Exchange that has no more messages for the subscriber.
const offsetFinished = bsonproto.OffsetFinished

// newPosition returns a position in which all Exchanges that the queue has had are finished.
func newPosition(queue Queue) Position {
	return Position{queue: queue.ID, floorEpoch: queue.LastEpoch, offsets: map[int64]int64{}, histories: map[int64]int64{}}
}

// positionOf returns the position of a named subscriber of the queue with this ID.
func positionOf(queueID string, s NamedSubscriber) Position {
	p := newPosition(Queue{ID: queueID, LastEpoch: s.LastEpoch})
	p.nextValue, p.inValues = keyspace.ParseKeyID(s.NextValue)
	for i, start := range s.Starts {
		p.offsets[start.Epoch] = start.Offset
		if i < len(s.Histories) {
			p.histories[start.Epoch] = s.Histories[i]
		}
	}
	return p
}

// named returns p in the form in which a queue keeps it under a name.
func (p Position) named() NamedSubscriber {
	p = p.compact()
	s := NamedSubscriber{LastEpoch: p.floorEpoch}
	if p.inValues {
		s.NextValue = p.nextValue.Append(nil)
	}
	for _, epoch := range slices.Sorted(maps.Keys(p.offsets)) {
		s.Starts, s.Histories = append(s.Starts, End{Epoch: epoch, Offset: p.offsets[epoch]}), append(s.Histories, p.histories[epoch])
	}
	return s
}

func (p Position) origin() origin {
	if p.queue == "" {
		return origin{}
	}
	return origin{start: wire.FromOffset, saved: p}
}

func (p Position) offset(epoch int64) int64 {
	if offset, ok := p.offsets[epoch]; ok || epoch > p.floorEpoch {
		return offset
	}
	return offsetFinished
}

// advance moves p past the part of d that the program has been given. The zero Position, which a
// transient queue's subscriber has, stays as it is.
func (p *Position) advance(d *delivery) {
	if p.queue == "" || d.err != nil {
		return
	}
	if p.inValues {
		p.advanceValues(d)
	}
	if d.epoch != 0 {
		offset := d.offset - d.messages.Count
		// Until one of the delivery's messages is read, the position stays in the history before them.
		if d.messages.Count == 0 || offset != p.offsets[d.epoch] {
			p.histories[d.epoch] = d.history
		}
		p.offsets[d.epoch] = offset
	}
	for _, epoch := range d.finishedEpochs {
		p.offsets[epoch] = offsetFinished
	}
	if len(d.finishedEpochs) > 0 {
		*p = p.compact()
	}
}

// compact returns a copy of p with as few entries as possible.
func (p Position) compact() Position {
	for {
		if _, ok := p.offsets[p.floorEpoch+1]; !ok {
			break
		}
		p.floorEpoch++
	}
	p.offsets = maps.Clone(p.offsets)
	maps.DeleteFunc(p.offsets, func(epoch, offset int64) bool { return offset == offsetFinished && epoch <= p.floorEpoch })
	histories := map[int64]int64{}
	for epoch, history := range p.histories {
		if p.offsets[epoch] > 0 && history != 0 {
			histories[epoch] = history
		}
	}
	p.histories = histories
	return p
}

// historyBase is the base in which a history is written, to keep the text short.
const historyBase = 36

// valuesMark comes before the ID of the next last value.
const valuesMark = "/last:"

// String returns the text of MarshalText, which is empty for the zero Position.
func (p Position) String() string {
	if p.queue == "" {
		return ""
	}
	text := fmt.Appendf(nil, "%s/%d", p.queue, p.floorEpoch)
	for _, epoch := range slices.Sorted(maps.Keys(p.offsets)) {
		text = fmt.Appendf(text, "/%d:%d", epoch, p.offsets[epoch])
		if history := p.histories[epoch]; history != 0 {
			text = strconv.AppendInt(append(text, ':'), history, historyBase)
		}
	}
	if p.inValues {
		text = fmt.Appendf(text, "%s%x", valuesMark, p.nextValue.Append(nil))
	}
	return string(text)
}

// MarshalText never fails.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText takes only what MarshalText can have written.
func (p *Position) UnmarshalText(text []byte) error {
	valid := true
	number := func(digits string, base int, least int64) int64 {
		n, err := strconv.ParseInt(digits, base, 64)
		valid = valid && err == nil && n >= least
		return n
	}
	var read Position
	offsets, nextValue, _ := strings.Cut(string(text), valuesMark)
	if fields := strings.Split(offsets, "/"); len(fields) > 1 {
		read = Position{queue: fields[0], floorEpoch: number(fields[1], 10, 0), offsets: map[int64]int64{}, histories: map[int64]int64{}}
		for _, field := range fields[2:] {
			digits, rest, _ := strings.Cut(field, ":")
			offset, history, _ := strings.Cut(rest, ":")
			epoch := number(digits, 10, 1)
			read.offsets[epoch] = number(offset, 10, offsetFinished)
			read.histories[epoch] = number(cmp.Or(history, "0"), historyBase, 0)
		}
		id, _ := hex.DecodeString(nextValue) // What is malformed is written differently, below.
		read.nextValue, read.inValues = keyspace.ParseKeyID(id)
	}
	if !valid || read.String() != string(text) {
		return fmt.Errorf("%.80q is not a subscriber's position", text)
	}
	*p = read
	return nil
}

// missesRemoved reports whether an Exchange that the queue no longer has may have had messages after p.
func (p Position) missesRemoved(view queueView) bool {
	for epoch := int64(1); epoch <= view.queue.LastEpoch; epoch++ {
		_, listed := view.exchange(epoch)
		if offset := p.offset(epoch); !listed && offset != offsetFinished && !view.endedAt(epoch, offset) {
			return true
		}
	}
	return false
}
