package msglog

import (
	"fmt"
	"time"

	"github.com/roq-go/roq/exchange/internal/ids"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// In a script, the option dedupe-window makes the queue keyed, and a message KEY#ID has an ID.

func (w *world) describeIDs(r record.IDs) string {
	u, err := ids.ParseUpdate(r.Update)
	w.Must(err)
	count := 0
	for _, b := range u.Blocks {
		count += b.Len()
	}
	text := fmt.Sprintf("IDs: %d of %d", count, u.Count)
	if u.EndsTail {
		text += ", ends the tail"
	}
	return text
}

func (w *world) printDuplicates(publisher string, frame wire.DuplicatesFrame) {
	for _, d := range frame.Messages {
		place := "delayed"
		if d.Offset != 0 {
			place = fmt.Sprintf("%d, stored at %v", d.Offset, time.UnixMicro(d.StoredMicros).Sub(w.begin))
		}
		w.Printf("%s's message %d is a duplicate of %d:%s", publisher, frame.First+d.Index, d.Exchange, place)
	}
}
