package client

import (
	"cmp"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Message is one published message. Its bytes are the receiver's to keep, but they share memory with
// their neighbours: copy the few that you keep for long. See also [SubscriberConfig.Borrow].
type Message struct {
	Key []byte
	// Publisher is the ID frame as it was sent.
	Publisher []byte
	Payload   []byte
	// Sent is by the publisher's clock, for the first message of its batch. It is zero for a plain
	// publisher that gives no time.
	Sent time.Time
	// Exchange, Offset and Time are its [Place]. On a transient queue, Offset and Time are zero.
	Exchange int
	Offset   int64
	Time     time.Time

	// block holds its attributes, which are decoded only if the program asks for them.
	block []byte
}

// Header returns the value of the header with this name, in any case, or "" if there is none.
func (m Message) Header(name string) string { return string(message.HeaderOf(m.block, name)) }

// Headers returns a copy of the message's headers, or nil if it has none.
func (m Message) Headers() (all Headers) {
	for name, value := range m.attributes().Headers.All {
		if all == nil {
			all = Headers{}
		}
		all[string(name)] = string(value)
	}
	return all
}

// ID returns the ID that the message was published with, or "".
func (m Message) ID() string { return string(m.attributes().ID) }

// TTL returns how long after its Time the message expires, or 0 if it never does.
func (m Message) TTL() time.Duration { return m.attributes().TTL }

// Outgoing returns the message in the form in which it can be published again. One from a [DeliveryError]
// still has its delay.
func (m Message) Outgoing() Outgoing {
	a := m.attributes()
	return Outgoing{Key: m.Key, Payload: m.Payload, Headers: m.Headers(), ID: string(a.ID), Delay: a.Delay, At: timeOfMicros(a.AtMicros), TTL: a.TTL}
}

func (m *Message) attributes() message.Attributes {
	a, _ := message.ParseBlock(m.block) // This client has written it, or an Exchange has checked it.
	return a
}

// set makes m the current message of r. The message gets batchSent as its send time, unless it has its own.
// It fills m in place, since copying a Message costs about as much as decoding one.
func (m *Message) set(r *message.Reader, batchSent time.Time) {
	m.Key, m.Publisher, m.Payload, m.Sent = r.Key(), r.Publisher(), r.Payload(), batchSent
	if block := r.Block(); len(block) > 0 {
		m.block = block
	}
	if sent, ok := r.Sent(); ok {
		m.Sent = sent
	}
}

// setJob makes m the message of a Job frame, whose memory it shares, and returns the frame's header.
func (m *Message) setJob(r *message.Reader, frame wire.Frame, exchange int) (job wire.JobFrame, err error) {
	job, err = frame.Job()
	if err != nil {
		return job, err
	}
	r.Reset(job.Message)
	if !r.Next() {
		return job, malformedError(r)
	}
	m.Exchange, m.Offset, m.Time = exchange, job.Offset, timeOfMicros(job.StoredMicros)
	m.set(r, m.Time)
	return job, nil
}

func malformedError(r *message.Reader) error {
	return fmt.Errorf("an Exchange sent a %w", cmp.Or(r.Err(), message.ErrMalformed))
}

// Gap is the error by which a subscriber learns that it has missed messages. Reading goes on.
type Gap struct {
	// Exchange is the ID of the Exchange that had them, or 0 if this subscriber never saw it.
	Exchange int
	// Dropped is their exact number, unless Unknown is set.
	Dropped int64
	// Unknown means that any number may be missing, even none: after a crash nobody can tell.
	Unknown bool
	// Rewound counts messages that were read before, and that the Exchange has lost since, by a restore
	// from a backup or a salvage. Reading goes on with what it has stored in their place.
	Rewound int64
}

func (g *Gap) Error() string {
	where := fmt.Sprintf("Exchange %d", g.Exchange)
	if g.Exchange == 0 {
		where = "an Exchange that went before it was read"
	}
	if g.Rewound > 0 {
		return fmt.Sprintf("gap: %s was restored or salvaged, and has lost the last %d messages that were read; going on with those that it stored in their place", where, g.Rewound)
	}
	if g.Unknown {
		return "gap: an unknown number of messages from " + where + " may be lost"
	}
	return fmt.Sprintf("gap: missed %d messages from %s", g.Dropped, where)
}
