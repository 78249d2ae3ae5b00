package client

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

var errNoHome = errors.New("their keys are moving, and no Exchange has taken them over yet")

// lane is a buffer of messages, and the stream that sends them to one Exchange at a time. A publisher to an ordinary
// queue has one lane. One to a keyed queue has a lane for each Exchange, after a first lane without a stream, which
// holds the messages whose keys have no route. The publisher's lock guards a lane.
type lane struct {
	buffer sendBuffer
	// stream sends to the Exchange that the lane uses, or used last. It is nil while there has been none.
	stream *sendStream
	fences fenceList
	moves  moveMeter
	// maxPayload is as an Exchange last gave it, or 0.
	maxPayload int
	// lastProgress is when an Exchange last confirmed a batch, or said that it is slowing the publisher.
	lastProgress time.Time
	// lastErr says why the last connection failed. It is nil while there is a connection.
	lastErr error

	// The other fields are for a keyed queue. home is what the Exchange last said about its keys.
	home keyspace.Home
	// leaving is zero unless written batches may have keys that are routed elsewhere. It then covers all their keys.
	leaving bsonproto.KeyRange
	// retryNow ends the pause between two attempts to connect.
	retryNow notify.Signal
}

// addLane returns a new lane, whose first message gets the given number there.
func (p *Publisher) addLane(next int64) *lane {
	l := &lane{buffer: sendBuffer{next: next, sendable: notify.NewSignal(), memory: &p.memory, batchSize: p.tracker.kind.batchSize, keyed: p.router != nil}}
	p.lanes = append(p.lanes, l)
	return l
}

func (l *lane) isConnected() bool { return l.stream != nil && l.stream.conn != nil }

// laneOf returns the lane for a new message with this key. The caller holds the lock.
func (p *Publisher) laneOf(key []byte) *lane {
	if p.router == nil {
		return p.lanes[0]
	}
	return p.router.routes.find(p.router.pointOf(key)).to
}

// oldestLane returns the lane that has the oldest message, if there is any. The caller holds the lock.
func (p *Publisher) oldestLane() *lane {
	return slices.MinFunc(p.lanes, func(a, b *lane) int { return cmp.Compare(a.buffer.oldestNumber(), b.buffer.oldestNumber()) })
}

// firstUnconfirmed returns the number of the oldest message, or of the next if there is none. The caller holds the lock.
func (p *Publisher) firstUnconfirmed() int64 {
	return min(p.next, p.oldestLane().buffer.oldestNumber())
}

// delayCause says what keeps a lane from an Exchange, or returns nil. The caller holds the lock.
func (p *Publisher) delayCause(l *lane) error {
	if !p.tracker.view().queue.Running {
		return ErrQueueStopped
	}
	return p.lastError(l)
}

// lastError is the lane's lastErr. A message that is held may be waiting for any Exchange. The caller holds the lock.
func (p *Publisher) lastError(l *lane) error {
	if p.router == nil || l.stream != nil {
		return l.lastErr
	}
	var causes []error
	for _, other := range p.lanes {
		causes = append(causes, other.lastErr)
	}
	err := errors.Join(causes...)
	if err == nil && len(l.buffer.batches) > 0 {
		return errNoHome
	}
	return err
}

// setMaxPayload records an Exchange's limit. The publisher goes by the lowest, since a key may move to any of its
// Exchanges. The caller holds the lock.
func (p *Publisher) setMaxPayload(l *lane, limit int) {
	l.maxPayload, p.maxPayload = limit, limit
	for _, other := range p.lanes {
		p.maxPayload = min(p.maxPayload, cmp.Or(other.maxPayload, limit))
	}
}
