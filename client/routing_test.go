package client

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// newOfflineRouter returns a publisher to a keyed queue that has a lane for each of its Exchanges, and runs no goroutine.
func newOfflineRouter(exchanges int, config PublisherConfig) *Publisher {
	q := Queue{Running: true, Storage: &Storage{}, Keyed: &Keyed{}, Keys: new(keyspace.NewMap(1))}
	for id := 1; id <= exchanges; id++ {
		q.Exchanges = append(q.Exchanges, Exchange{ID: id, Epoch: int64(id)})
	}
	config.DeliveryTimeout, config.BufferBytes = time.Minute, 1<<30
	p := newPublisher(config, (&Client{log: slog.New(slog.DiscardHandler)}).trackerOf(q, wire.MonitorPublisher))
	p.maxPayload = 100
	p.mayUseAttributes.Store(true)
	for i, l := range p.openLanes(p.tracker.view()) {
		l.stream.exchangeID = i + 1
	}
	return p
}

// setHomes has the first Exchanges say that they have equal parts of the keys.
func setHomes(p *Publisher, exchanges int64) {
	for i, width := int64(0), bsonproto.KeyPoints/exchanges; i < exchanges; i++ {
		p.setHome(p.lanes[i+1], keyspace.Home{Version: 1, Keys: bsonproto.KeyRange{From: i * width, To: (i + 1) * width}})
	}
}

// confirmAll has a lane's Exchange confirm all that the lane has.
func confirmAll(l *lane) {
	for l.buffer.nextToWrite(l.stream.epoch, 1<<30, time.Now()) != nil {
		l.stream.confirm(wire.ConfirmFrame{Next: l.buffer.next})
	}
}

func TestASplitBatchFailsOnlyForItsOwnGoroutinesAndReceipts(t *testing.T) {
	t.Parallel()
	p := newOfflineRouter(2, PublisherConfig{})
	var receipts []Receipt
	var channels []<-chan struct{}
	const keys = 20
	for n := range int64(keys) {
		b, err := p.add(t.Context(), &newMessage{key: fmt.Append(nil, n)})
		if err != nil {
			t.Fatal(err)
		}
		b.addGoroutine(n)
	}
	for n := range keys {
		r, _ := p.PublishAsync(t.Context(), Outgoing{Key: fmt.Append(nil, n)}) // It has just taken the same.
		receipts, channels = append(receipts, r), append(channels, r.Done())
	}
	setHomes(p, 2)
	confirmAll(p.lanes[1])
	for n := range keys {
		if isDone := p.laneOf(fmt.Append(nil, n)) == p.lanes[1]; isClosed(channels[n]) != isDone || isClosed(receipts[n].Done()) != isDone {
			t.Errorf("key %d is confirmed: %t, and its receipt differs", n, isDone)
		}
	}
	p.giveUp(p.lanes[2], everyBatch, ErrNoRoom)
	_ = p.failures.reportTo(-1) // The next Flush hears of it, whoever calls that.
	for n := range int64(keys) {
		if hasFailed := p.laneOf(fmt.Append(nil, n)) == p.lanes[2]; (p.failures.reportTo(n) != nil) != hasFailed {
			t.Errorf("key %d has failed: %t, and its goroutine's Flush differs", n, hasFailed)
		}
	}
}

func TestAHeldMessageIsNotGivenUpBeforeAnEarlierOneOfItsKey(t *testing.T) {
	t.Parallel()
	var failed []string
	p := newOfflineRouter(2, PublisherConfig{OnFailure: func(e *DeliveryError) { failed = append(failed, e.Error()) }})
	setHomes(p, 1)
	source, held := p.lanes[1], p.lanes[0]
	publish := func() {
		b, err := p.add(t.Context(), &newMessage{})
		if err != nil {
			t.Fatal(err)
		}
		b.created = b.created.Add(-time.Hour)
	}
	publish()
	source.stream.nextBatch(t.Context(), false)
	p.setHome(source, keyspace.Home{Version: 2})
	publish()
	source.lastProgress = time.Now()
	p.checkTimeouts()
	if len(failed) > 0 || len(held.buffer.batches) != 1 {
		t.Fatalf("while the source makes progress, got %q", failed)
	}
	source.lastProgress = time.Time{}
	p.checkTimeouts()
	want := []string{
		"from message 1 on, 1 are in doubt and 0 were not sent: " + ErrDeliveryTimeout.Error(),
		"from message 2 on, 0 are in doubt and 1 were not sent: " + ErrDeliveryTimeout.Error() + ": " + errNoHome.Error(),
	}
	if !slices.Equal(failed, want) {
		t.Errorf("got %q, want %q", failed, want)
	}
}

func TestDuplicatesShiftTheRestOfTheirBatch(t *testing.T) {
	t.Parallel()
	p := newOfflineRouter(1, PublisherConfig{})
	setHomes(p, 1)
	var receipts []Receipt
	for range 5 {
		r, _ := p.PublishAsync(t.Context(), Outgoing{ID: "i"}) // A failure would show below.
		receipts = append(receipts, r)
	}
	s := p.lanes[1].stream
	s.nextBatch(t.Context(), false)
	duplicates := wire.DuplicatesFrame{First: 1, Messages: []wire.Duplicate{{Index: 0, Exchange: 7, Offset: 3, StoredMicros: 4}, {Index: 3, Exchange: 8}}}.Frame()
	for _, frame := range []wire.Frame{duplicates, duplicates, wire.ConfirmFrame{Next: 6, Offset: 13, StoredMicros: 9}.Frame(), duplicates} {
		if err := s.handle(frame); err != nil {
			t.Fatal(err)
		}
	}
	at := time.UnixMicro
	for i, want := range []Place{{7, 3, at(4), true}, {1, 11, at(9), false}, {1, 12, at(9), false}, {8, 0, time.Time{}, true}, {1, 13, at(9), false}} {
		if got := receipts[i].Place(); got != want {
			t.Errorf("message %d is at %+v, want %+v", i, got, want)
		}
	}
	if got := p.Stats().Duplicates; got != 2 {
		t.Errorf("%d duplicates are counted", got)
	}
}

func TestRoutingAllocatesNothingPerMessage(t *testing.T) {
	const messages = 10_000
	p, key := newOfflineRouter(2, PublisherConfig{}), make([]byte, 1)
	setHomes(p, 2)
	allocations := testing.AllocsPerRun(5, func() {
		for range messages {
			key[0]++
			if _, err := p.PublishAsync(t.Context(), Outgoing{Key: key, ID: "an ID"}); err != nil {
				t.Fatal(err)
			}
		}
		confirmAll(p.lanes[1])
		confirmAll(p.lanes[2])
	})
	if allocations > messages/20 {
		t.Errorf("%v allocations for %d messages", allocations, messages)
	}
}
