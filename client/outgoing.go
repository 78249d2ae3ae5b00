package client

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/message"
)

// The limits of a message's headers, ID and delay. MaxHeaderBytes counts the names and the values.
const (
	MaxHeaders     = message.MaxHeaders
	MaxHeaderBytes = message.MaxHeaderBytes
	MaxID          = message.MaxID
	MaxDelay       = message.MaxDelay
)

// Headers are a message's named values. A name is an HTTP token, and is kept in lower case. A value is
// UTF-8 without control characters.
type Headers map[string]string

// Check says why a publisher would refuse h, or returns nil.
func (h Headers) Check() error {
	_, err := message.AppendHeaders(nil, h)
	return err
}

// Outgoing is a message to publish, with all that it may have. Delay, At and TTL need a durable queue,
// and ID a keyed one.
type Outgoing struct {
	Key, Payload []byte
	Headers      Headers
	// ID makes the message safe to publish again. Within the queue's dedupe window, another with the same key and ID
	// is confirmed as a duplicate, and not stored. It is UTF-8 without control characters.
	ID string
	// Delay or At keeps the message from all readers until it is due. It is confirmed once it is stored, and
	// gets its offset when it is due. Delay counts from when it is stored, and At goes by the broker's clock.
	Delay time.Duration
	At    time.Time
	// TTL counts from when the message is due. After that, subscribers and groups skip it.
	TTL time.Duration
}

// Check says why no queue would take m's headers, ID or times, or returns nil.
func (m Outgoing) Check() error {
	_, err := m.block(nil)
	return err
}

// block checks and encodes m's attributes. It puts them into scratch, if they fit.
func (m *Outgoing) block(scratch []byte) (_ []byte, err error) {
	half := len(scratch) / 2
	block, scratch := scratch[:0:half], scratch[half:half]
	var a message.Attributes
	a.TTL, a.Delay = m.TTL, m.Delay
	if m.ID != "" {
		a.ID = append(scratch, m.ID...)
		scratch = a.ID[len(a.ID):]
	}
	if !m.At.IsZero() {
		if time.Until(m.At) > MaxDelay {
			return nil, fmt.Errorf("a message cannot be due at %s: the limit of a delay is a year (366 days)", m.At.Format(time.RFC3339))
		}
		if m.TTL > 0 && time.Since(m.At) >= m.TTL {
			return nil, fmt.Errorf("a message that was due at %s has expired already: its TTL of %v counts from then", m.At.Format(time.RFC3339), m.TTL)
		}
		a.AtMicros = max(m.At.Add(time.Microsecond-1).UnixMicro(), 1) // Rounding up keeps it from being early.
	}
	if err := cmp.Or(a.CheckTimes(), message.CheckID(a.ID)); err != nil {
		return nil, err
	}
	if a.Headers, err = message.AppendHeaders(scratch, m.Headers); err != nil {
		return nil, err
	}
	return a.AppendBlock(block), nil
}

func (m *Outgoing) isDelayed() bool { return m.Delay != 0 || !m.At.IsZero() }

// encode returns the block of m's attributes, or says why this queue cannot have m. It uses scratch, if they fit.
func (p *Publisher) encode(ctx context.Context, m *Outgoing, scratch []byte) ([]byte, error) {
	block, err := m.block(scratch)
	if err != nil {
		return nil, err
	}
	if m.ID != "" && p.router == nil {
		return nil, queueError(p.config.Queue, fmt.Errorf("%w, and only a keyed queue recognises an ID: create it with --keyed, or leave the ID out", ErrNotKeyed))
	}
	if (m.TTL != 0 || m.isDelayed()) && p.tracker.kind != &durableQueue {
		return nil, queueError(p.config.Queue, fmt.Errorf("%w, and a delay or a TTL needs a durable queue: create it with --durable", ErrTransient))
	}
	if len(block) > 0 && !p.mayUseAttributes.Load() {
		// The level may have risen since the Exchange's welcome.
		if err := p.tracker.client.checkLevel(ctx); err != nil {
			return nil, fmt.Errorf("cannot publish headers, a delay or a TTL: %w", err)
		}
		p.mayUseAttributes.Store(true)
	}
	return block, nil
}

// scratchSize is room for the attributes of most messages, in both of their forms.
const scratchSize = 512
