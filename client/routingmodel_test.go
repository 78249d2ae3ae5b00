package client

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// modelExchange does what the protocol says, and the test decides when each frame arrives.
type modelExchange struct {
	stream *sendStream
	home   keyspace.Home
	next   int64
	offset int64
	// confirms has each stored batch's confirm, to be repeated on the next connection.
	confirms []wire.ConfirmFrame

	connected, refused bool
	// in and out are the frames on their way to the Exchange, and from it.
	in  []wire.BatchFrame
	out []wire.Frame
}

// routingModel is a publisher, and Exchanges among which keys move.
type routingModel struct {
	t         *testing.T
	random    *rand.Rand
	p         *Publisher
	exchanges []*modelExchange
	version   int64
	// takeover ends the move under way, if there is one.
	takeover func()

	// These go by the number of a message, which is also its payload.
	receipts map[int64]Receipt
	watched  map[int64]<-chan struct{}
	stored   map[int64]Place
	unsent   map[int64]bool
	// last has the number of each key's last stored message.
	last map[string]int64
}

func newRoutingModel(t *testing.T, seed uint64) *routingModel {
	m := &routingModel{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), version: 1, receipts: map[int64]Receipt{}, watched: map[int64]<-chan struct{}{},
		stored: map[int64]Place{}, unsent: map[int64]bool{}, last: map[string]int64{},
	}
	m.p = newOfflineRouter(3, PublisherConfig{KeepTrying: seed%2 == 0, OnFailure: func(e *DeliveryError) {
		for _, failed := range e.Unsent {
			m.unsent[numberIn(failed.Payload)] = true
		}
		lowest := slices.MinFunc(e.Unsent, func(a, b Message) int { return int(numberIn(a.Payload) - numberIn(b.Payload)) })
		if e.First != numberIn(lowest.Payload) || len(e.InDoubt) > 0 {
			t.Fatalf("a refusal from message %s on is reported as: %v", lowest.Payload, e)
		}
	}})
	for _, l := range m.p.lanes[1:] {
		m.exchanges = append(m.exchanges, &modelExchange{stream: l.stream})
	}
	m.exchanges[0].home = keyspace.Home{Version: 1, Keys: keyspace.All()}
	return m
}

func numberIn(payload []byte) int64 {
	n, _ := strconv.ParseInt(string(payload), 10, 64) // The test has written it.
	return n
}

func (m *routingModel) publish() {
	withReceipt := m.random.IntN(3) > 0
	for range m.random.IntN(8) {
		n := m.p.next
		out := Outgoing{Key: fmt.Append(nil, m.random.IntN(12)), Payload: fmt.Append(nil, n)}
		if !withReceipt {
			_ = m.p.failures.reportTo(0) // OnFailure has seen it.
			m.must(m.p.PublishWith(m.t.Context(), out))
			continue
		}
		r, err := m.p.PublishAsync(m.t.Context(), out)
		m.must(err)
		m.receipts[n] = r
		if m.random.IntN(2) == 0 {
			m.watched[n] = r.Done()
		}
	}
}

func (m *routingModel) must(err error) {
	if err != nil {
		m.t.Fatal(err)
	}
}

// write connects to an Exchange, or else writes a batch to it.
func (m *routingModel) write(x *modelExchange) {
	if !x.connected {
		hello := x.stream.beginAttempt(nil)
		if len(hello.Fences) > 0 {
			m.t.Fatalf("the hello has the fences %v", hello.Fences)
		}
		x.connected, x.refused, x.next = true, false, max(x.next, hello.Next)
		for _, c := range x.confirms {
			if c.Next > hello.Next {
				x.out = append(x.out, c.Frame())
			}
		}
		x.out = append(x.out, wire.HomeFrame(x.home).Frame())
	} else if b, _ := x.stream.nextBatch(m.t.Context(), false); b.Batch.Count > 0 {
		b.Batch.Bytes = bytes.Clone(b.Batch.Bytes)
		x.in = append(x.in, b)
	}
}

// receive has an Exchange take its next batch.
func (m *routingModel) receive(x *modelExchange, isFull bool) {
	if len(x.in) == 0 || x.refused {
		return
	}
	b := x.in[0]
	x.in = x.in[1:]
	if b.First != x.next {
		return
	}
	var r message.Reader
	for r.Reset(b.Batch); r.Next(); {
		if !x.home.Keys.Contains(keyspace.HashOf(r.Key(), 0).Point()) {
			x.out = append(x.out, wire.MovedFrame{First: b.First}.Frame())
			return
		}
	}
	if isFull {
		x.out, x.refused = append(x.out, wire.RefusalFrame{First: b.First, Full: true}.Frame()), true
		return
	}
	for r.Reset(b.Batch); r.Next(); {
		key, n := string(r.Key()), numberIn(r.Payload())
		if n <= m.last[key] {
			m.t.Fatalf("key %s has message %d after %d", key, n, m.last[key])
		}
		x.offset++
		m.last[key], m.stored[n] = n, Place{Exchange: x.stream.exchangeID, Offset: x.offset, Time: time.UnixMicro(1)}
	}
	x.next += b.Batch.Count
	confirm := wire.ConfirmFrame{Next: x.next, Offset: x.offset, StoredMicros: 1}
	x.confirms, x.out = append(x.confirms, confirm), append(x.out, confirm.Frame())
}

// read has the publisher take an Exchange's next frame.
func (m *routingModel) read(x *modelExchange) {
	if len(x.out) == 0 {
		return
	}
	frame := x.out[0]
	x.out = x.out[1:]
	if err := x.stream.handle(frame); errors.Is(err, ErrNoRoom) {
		m.disconnect(x)
	} else {
		m.must(err)
	}
}

func (m *routingModel) disconnect(x *modelExchange) {
	x.connected, x.in, x.out = false, nil, nil
	x.stream.endAttempt(nil)
}

// move takes the next step of a move: a handover from the source, or the takeover.
func (m *routingModel) move(source, target *modelExchange) {
	setHome := func(x *modelExchange, keys bsonproto.KeyRange) {
		x.home = keyspace.Home{Version: m.version, Keys: keys}
		if x.connected && !x.refused {
			x.out = append(x.out, wire.HomeFrame(x.home).Frame())
		}
	}
	had, has := source.home.Keys, target.home.Keys
	middle := (had.From + had.To) / 2
	moved, kept := bsonproto.KeyRange{From: middle, To: had.To}, bsonproto.KeyRange{From: had.From, To: middle}
	switch {
	case m.takeover != nil:
		m.takeover()
		m.takeover = nil
		return
	case source == target || had.IsEmpty() || !has.IsEmpty() && has.To != had.From && has.From != had.To:
		return
	case m.random.IntN(3) == 0 || middle == had.From:
		moved, kept = had, bsonproto.KeyRange{}
	case has.To == had.From:
		moved, kept = kept, moved
	}
	m.version++
	setHome(source, kept)
	m.takeover = func() { setHome(target, keyspace.Span(has, moved)) }
}

func (m *routingModel) step(withFaults bool) {
	x := m.exchanges[m.random.IntN(len(m.exchanges))]
	switch n := m.random.IntN(40); {
	case n < 11:
		m.write(x)
	case n < 21:
		m.receive(x, withFaults && m.random.IntN(30) == 0)
	case n < 33:
		m.read(x)
	case n < 36 && (withFaults || m.takeover != nil):
		m.move(x, m.exchanges[m.random.IntN(len(m.exchanges))])
	case !withFaults:
	case n < 39:
		m.publish()
	default:
		m.disconnect(x)
	}
}

func TestRoutingUnderAnyOrderOfMovesAndLostFrames(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := newRoutingModel(t, seed)
			flushed := int64(1)
			for step := 0; step < 1500 || flushed < m.p.next; step++ {
				if step > 50_000 {
					t.Fatalf("message %d is stuck", flushed)
				}
				m.step(step < 1500)
				for ; flushed < m.p.firstUnconfirmed(); flushed++ {
					m.expectOutcome(flushed)
				}
				if r, ok := m.receipts[flushed]; ok && isClosed(r.Done()) {
					t.Fatalf("a Flush would wait for message %d, which is done", flushed)
				}
			}
			if s := m.p.Stats(); s.BufferedBytes != 0 || s.BufferedMessages != 0 || s.InFlightBytes != 0 || s.InFlightMessages != 0 {
				t.Errorf("the empty publisher has %+v", s)
			}
			for n := range m.unsent {
				m.expectOutcome(n)
			}
		})
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// expectOutcome checks a message for which Flush no longer waits.
func (m *routingModel) expectOutcome(n int64) {
	place, isStored := m.stored[n]
	if isStored == m.unsent[n] {
		m.t.Fatalf("message %d is stored: %t, and is reported as unsent: %t", n, isStored, m.unsent[n])
	}
	if done, ok := m.watched[n]; ok && !isClosed(done) {
		m.t.Fatalf("message %d has an outcome, and its channel is open", n)
	}
	if r, ok := m.receipts[n]; ok && (!isClosed(r.Done()) || r.Place() != place || (r.Wait(m.t.Context()) == nil) != isStored) {
		m.t.Fatalf("message %d is at %+v, and its receipt says %+v", n, place, r.Place())
	}
}
