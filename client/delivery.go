package client

import (
	"sync"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// delivery is messages in their form on the wire, or an error, or only news of where a stream is.
type delivery struct {
	messages []byte
	loan     *loan // holds the messages of a subscriber that borrows
	size     int   // of messages, as the window counts it
	sent     time.Time
	err      error

	// On a durable queue, its count messages end at this offset of the Exchange of this epoch.
	epoch, offset, count int64
	// history is that of the messages up to offset.
	history int64
	// finishes lists the epochs of durable Exchanges that have nothing more to give.
	finishes []int64
}

func (d *delivery) isBare() bool { return len(d.messages) == 0 && d.err == nil }

// newDelivery copies messages out of their connection's buffer. Small ones are not worth a loan,
// which an idle subscriber would keep.
func (m *merger) newDelivery(h wire.Header, messages []byte) (d delivery) {
	if m.borrows && len(messages) >= smallestLoan && len(messages) <= len(loan{}) {
		d.loan = loans.Get().(*loan)
		d.messages = append(d.loan[:0], messages...)
	} else {
		d.messages = zmtp.Keep(messages)
	}
	d.sent, d.size = sentTime(h), len(messages)
	return d
}

func sentTime(h wire.Header) time.Time {
	if h.Sent == 0 {
		return time.Time{}
	}
	return time.UnixMicro(h.Sent)
}

// loan is memory for one delivery after another.
type loan [zmtp.ChunkSize]byte

const smallestLoan = 16 << 10

var loans = sync.Pool{New: func() any { return new(loan) }}

func (l *loan) repay() {
	if l != nil {
		loans.Put(l)
	}
}
