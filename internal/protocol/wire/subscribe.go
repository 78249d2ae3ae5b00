package wire

import (
	"encoding/binary"

	"github.com/roq-go/roq/internal/message"
)

// The frames between an Exchange and a subscriber. Each frame from the Exchange has an offset: the
// number of the Exchange's messages, matching or not, that the subscriber has passed after that frame.
const (
	Messages Kind = 'M'
	Stored   Kind = 'U' // in place of Messages, from a durable Exchange to a subscriber of level 2 or more
	Mark     Kind = 'O' // without an offset, also the heartbeat to workers and callers
	Fence    Kind = 'F'
	History  Kind = 'H'
	End      Kind = 'E'
	Progress Kind = 'P' // from the subscriber: its program is still reading, from whichever Exchange
)

// Locate is an action of the service [Subscribe], on a keyed queue. The leader only says in its welcome where the start
// is, and which fences lie before that. It moves the start back to before any fence that names a place beyond one of
// Hello.Fences, as far as it still has the messages.
const Locate Action = "locate"

// MessagesFrame carries the messages of one published batch that match the subscription.
type MessagesFrame struct {
	Offset int64
	// Publisher, First and SentMicros are those of the published batch, and 0 for a plain publisher's.
	// That batch may have begun before this frame's first message.
	Publisher         uint64
	First, SentMicros int64
	// Batch has a Count only from a durable Exchange, whose messages in one frame have consecutive offsets.
	Batch message.Batch
}

// Frame encodes m.
func (m MessagesFrame) Frame() Frame {
	return Frame{Kind: Messages, numbers: numbers{int64(m.Publisher), m.First, m.Batch.Count, m.Offset, m.SentMicros}, Body: m.Batch.Bytes}
}

// Messages decodes a frame of the kind [Messages].
func (f Frame) Messages() MessagesFrame {
	return MessagesFrame{
		Offset: f.numbers[3], Publisher: uint64(f.numbers[0]), First: f.numbers[1], SentMicros: f.numbers[4],
		Batch: message.Batch{Bytes: f.Body, Count: f.numbers[2]},
	}
}

// WithTime returns the same messages as a [StoredFrame]. A time of 0 is unknown.
func (m MessagesFrame) WithTime(storedMicros int64) StoredFrame {
	return StoredFrame{Offset: m.Offset, SentMicros: m.SentMicros, StoredMicros: storedMicros, Batch: m.Batch}
}

// StoredFrame carries messages of a durable Exchange, which have consecutive offsets up to Offset.
type StoredFrame struct {
	Offset int64
	// SentMicros and StoredMicros are the Unix times at which their batch was published and stored.
	SentMicros, StoredMicros int64
	Batch                    message.Batch
}

// Frame encodes s.
func (s StoredFrame) Frame() Frame {
	return Frame{Kind: Stored, numbers: numbers{1: s.StoredMicros, 2: s.Batch.Count, 3: s.Offset, 4: s.SentMicros}, Body: s.Batch.Bytes}
}

// Stored decodes a frame of the kind [Stored].
func (f Frame) Stored() StoredFrame {
	return StoredFrame{Offset: f.numbers[3], SentMicros: f.numbers[4], StoredMicros: f.numbers[1], Batch: message.Batch{Bytes: f.Body, Count: f.numbers[2]}}
}

// MarkFrame moves the subscriber past messages that it does not get.
type MarkFrame struct {
	Offset int64
	// Missed counts those among them that were lost to it. The others did not match.
	Missed int64
}

// Frame encodes m.
func (m MarkFrame) Frame() Frame {
	return Frame{Kind: Mark, numbers: numbers{2: m.Missed, 3: m.Offset}}
}

// Mark decodes a frame of the kind [Mark].
func (f Frame) Mark() MarkFrame { return MarkFrame{Missed: f.numbers[2], Offset: f.numbers[3]} }

// FenceFrame keeps a publisher's order when it moves between Exchanges. The subscriber must pass the
// Positions in the other Exchanges' streams before it reads on in this one.
type FenceFrame struct {
	Offset    int64
	Positions []EpochOffset
}

// Frame encodes p.
func (p FenceFrame) Frame() Frame {
	var body []byte
	for _, position := range p.Positions {
		body = binary.BigEndian.AppendUint64(body, uint64(position.Epoch))
		body = binary.BigEndian.AppendUint64(body, uint64(position.Offset))
	}
	return Frame{Kind: Fence, numbers: numbers{3: p.Offset}, Body: body}
}

// Fence decodes a frame of the kind [Fence].
func (f Frame) Fence() FenceFrame {
	fence := FenceFrame{Offset: f.numbers[3]}
	for b := f.Body; len(b) >= 16; b = b[16:] {
		fence.Positions = append(fence.Positions, EpochOffset{int64(binary.BigEndian.Uint64(b)), int64(binary.BigEndian.Uint64(b[8:]))})
	}
	return fence
}

// HistoryFrame says that the messages after Offset belong to the history ID. It needs level 2.
type HistoryFrame struct {
	Offset, ID int64
}

// Frame encodes h.
func (h HistoryFrame) Frame() Frame {
	return Frame{Kind: History, numbers: numbers{1: h.ID, 3: h.Offset}}
}

// History decodes a frame of the kind [History].
func (f Frame) History() HistoryFrame {
	return HistoryFrame{ID: f.numbers[1], Offset: f.numbers[3]}
}

// EndFrame is the last frame of an Exchange that has ended for good.
type EndFrame struct{ Offset int64 }

// Frame encodes e.
func (e EndFrame) Frame() Frame { return Frame{Kind: End, numbers: numbers{3: e.Offset}} }

// End decodes a frame of the kind [End].
func (f Frame) End() EndFrame { return EndFrame{Offset: f.numbers[3]} }
