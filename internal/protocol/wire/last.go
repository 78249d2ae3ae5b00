package wire

import (
	"encoding/binary"
	"errors"

	"github.com/roq-go/roq/internal/message"
)

// Last is the service for a keyed queue's last values. The client sends one [Key] frame after the welcome. The leader
// answers with [LastValues] frames, and ends with a [HomeFrame]. If that lacks the key, the leader has done nothing.
const Last Service = "last"

// The actions of the service [Last]. With [List], the Key frame has an encoded keyspace.KeyID, and the leader sends
// the values that match the Hello from that one on, in order, up to the end of the home that it names. Now and then
// it sends a Key frame too, with the ID that it has reached.
const (
	Get    Action = "get"
	Forget Action = "forget"
)

// The frames of the service [Last].
const (
	Key        Kind = 'k'
	LastValues Kind = 'v'
)

// Origin is where and when a last value was first stored.
type Origin struct {
	// Exchange is the ID, and Epoch the epoch, of the Exchange that gave it its Offset.
	Exchange, Epoch, Offset  int64
	StoredMicros, SentMicros int64
}

// OriginSize is what an [Origin] takes in a frame.
const OriginSize = 5 * 8

// LastValuesFrame has messages, and the origin of each. It has at most [MaxBatch] bytes, unless it holds only one.
type LastValuesFrame struct {
	Origins []Origin
	Batch   message.Batch
}

// Frame encodes v.
func (v LastValuesFrame) Frame() Frame {
	body := make([]byte, 0, len(v.Origins)*OriginSize+len(v.Batch.Bytes))
	for _, o := range v.Origins {
		for _, n := range [...]int64{o.Exchange, o.Epoch, o.Offset, o.StoredMicros, o.SentMicros} {
			body = binary.BigEndian.AppendUint64(body, uint64(n))
		}
	}
	return Frame{Kind: LastValues, numbers: numbers{2: int64(len(v.Origins))}, Body: append(body, v.Batch.Bytes...)}
}

// LastValues decodes a frame of the kind [LastValues]. The batch is a part of its body.
func (f Frame) LastValues() (v LastValuesFrame, _ error) {
	if f.Kind != LastValues {
		return v, f.Kind.Unexpected()
	}
	count := f.numbers[2]
	if count < 0 || count > int64(len(f.Body)/OriginSize) {
		return v, errors.New("a frame of last values is shorter than its header says")
	}
	v = LastValuesFrame{Origins: make([]Origin, count), Batch: message.Batch{Bytes: f.Body[count*OriginSize:], Count: count}}
	for i := range v.Origins {
		number := func(n int) int64 { return int64(binary.BigEndian.Uint64(f.Body[i*OriginSize+8*n:])) }
		v.Origins[i] = Origin{number(0), number(1), number(2), number(3), number(4)}
	}
	return v, nil
}
