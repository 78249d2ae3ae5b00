package msglog

import (
	"fmt"
	"slices"

	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// reading calls use with each batch and the bytes of its messages, once there is memory for them all. It waits for
// the repair of damage.
func (r *releaser) reading(batches [][]delays.Message, use func(batch []delays.Message, encoded [][]byte) error) error {
	if len(batches) == 0 {
		return nil
	}
	all := slices.Concat(batches...)
	return r.withRead(r.ctx, sizeOf(all), func() error {
		encoded, err := r.read(all)
		for i := 0; i < len(batches) && err == nil; i++ {
			err, encoded = use(batches[i], encoded[:len(batches[i])]), encoded[len(batches[i]):]
		}
		return err
	})
}

// wantedMessage is a delayed message, and where its bytes are to go.
type wantedMessage struct {
	delays.Message
	into []byte
}

// read returns a copy of each message. It goes through the log in its order, and so reads each entry once.
func (r *releaser) read(messages []delays.Message) ([][]byte, error) {
	encoded, wanted := make([][]byte, len(messages)), make([]wantedMessage, len(messages))
	room := make([]byte, sizeOf(messages))
	for i, m := range messages {
		encoded[i], room = room[:m.Size()], room[m.Size():]
		wanted[i] = wantedMessage{m, encoded[i]}
	}
	slices.SortFunc(wanted, func(a, b wantedMessage) int { return delays.CompareLocations(a.Message, b.Message) })
	entryOf := func(i int) int64 { return wanted[i].Location().Entry }
	return encoded, r.readEntries(len(wanted), entryOf, func(e commitlog.Entry, from, to int) error { return copyFrom(e, wanted[from:to]) })
}

// copyFrom copies messages that lie in an entry.
func copyFrom(e commitlog.Entry, wanted []wantedMessage) error {
	decoded, err := record.Decode(e.Data)
	if err != nil {
		return err
	}
	delay, _ := decoded.(record.Delay) // Any other record is too short, below.
	for _, m := range wanted {
		at := m.Location().At
		if at+int64(m.Size()) > int64(len(delay.Batch.Bytes)) {
			return fmt.Errorf("entry %d lacks a message that it describes", e.Index)
		}
		copy(m.into, delay.Batch.Bytes[at:])
	}
	return nil
}
