package client

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/transport/zmtp"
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
}

// cut makes m the first message of b, which holds whole messages in their form on the wire. It fills
// m in place, since copying a Message costs about as much as finding one.
func (m *Message) cut(layout *zmtp.Layout, b []byte, sent time.Time) (rest []byte, err error) {
	if complete, err := layout.Scan(b, len(b)); !complete || layout.Frames < 3 {
		return nil, errors.Join(errors.New("an Exchange sent a malformed message"), err)
	}
	m.Key, m.Publisher, m.Payload, m.Sent = layout.Frame(b, 0), layout.Frame(b, 1), layout.Frame(b, 2), sent
	if layout.Frames > 3 && layout.FrameSize(3) == 8 {
		m.Sent = time.UnixMilli(int64(binary.BigEndian.Uint64(layout.Frame(b, 3))))
	}
	return b[layout.Size:], nil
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

// DeliveryError lists the messages that a publisher has given up on, each list in the order of
// publishing. All earlier messages were confirmed, or are in an earlier DeliveryError. The lists are
// empty if another goroutine's Flush has had them, and the publisher has failed again since.
type DeliveryError struct {
	// InDoubt were sent and not confirmed, so subscribers may or may not have them.
	InDoubt []Message
	// Unsent never left this process, or were refused: no subscriber gets them.
	Unsent []Message
	// First is the number of the first of them. A publisher numbers its messages from 1.
	First int64
	Cause error
}

func (e *DeliveryError) Error() string {
	if len(e.InDoubt)+len(e.Unsent) == 0 {
		return fmt.Sprintf("messages from %d on were given up: %v", e.First, e.Cause)
	}
	return fmt.Sprintf("from message %d on, %d are in doubt and %d were not sent: %v", e.First, len(e.InDoubt), len(e.Unsent), e.Cause)
}

func (e *DeliveryError) Unwrap() error { return e.Cause }
