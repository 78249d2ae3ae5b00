package gcm

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
)

const journalSize = 1000

// journal is the recent events: those that the State keeps, and the Monitors' moves, which are too
// many to store.
type journal struct {
	// id keeps a cursor from one run of a GCM from being taken for another's.
	id     string
	events []bsonproto.Event
	count  int // of all that were ever added
}

func (j *journal) add(e bsonproto.Event) {
	j.events = append(j.events[max(0, len(j.events)-journalSize+1):], e)
	j.count++
}

func (j *journal) after(cursor string) bsonproto.EventsReply {
	reply := bsonproto.EventsReply{Reply: bsonproto.Success(), Cursor: j.id + ":" + strconv.Itoa(j.count)}
	fresh := len(j.events)
	if text, ours := strings.CutPrefix(cursor, j.id+":"); ours {
		if seen, err := strconv.Atoi(text); err == nil && seen >= 0 && seen <= j.count {
			fresh, reply.Continued = min(fresh, j.count-seen), true
		}
	}
	reply.Events = slices.Clone(j.events[len(j.events)-fresh:])
	return reply
}

func (g *GCM) record(events []bsonproto.Event) {
	for _, e := range events {
		g.config.Log.Info("event: "+string(e.Kind), "queue", e.Queue, "what", e.Text)
		g.mu.Lock()
		g.journal.add(e)
		g.eventCounts[e.Kind] += max(e.Publishers, 1)
		g.mu.Unlock()
	}
}

func (g *GCM) events(_ context.Context, r bsonproto.EventsRequest) (any, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.journal.after(r.After), nil
}
