package gcm

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/security/auth"
)

const eventLogSize = 1000

// eventLog holds the recent events: those that the State keeps, and those that are not stored, such as the Monitors' moves.
type eventLog struct {
	// id keeps a cursor from one run of a GCM from being mistaken for another run's.
	id     string
	events []bsonproto.Event
	count  int // the number of events that were ever added
}

func (l *eventLog) add(e bsonproto.Event) {
	l.events = append(l.events[max(0, len(l.events)-eventLogSize+1):], e)
	l.count++
}

// after returns the events that follow cursor, or all if the cursor is not from this log.
func (l *eventLog) after(cursor string) bsonproto.EventsReply {
	reply := bsonproto.EventsReply{Reply: bsonproto.Success(), Cursor: l.id + ":" + strconv.Itoa(l.count)}
	unseen := len(l.events)
	if text, ours := strings.CutPrefix(cursor, l.id+":"); ours {
		if seen, err := strconv.Atoi(text); err == nil && seen >= 0 && seen <= l.count {
			unseen, reply.Continued = min(unseen, l.count-seen), true
		}
	}
	reply.Events = slices.Clone(l.events[len(l.events)-unseen:])
	return reply
}

func (g *GCM) recordEvents(events ...bsonproto.Event) {
	for _, e := range events {
		g.config.Log.Info("event: "+string(e.Kind), "queue", e.Queue, "what", withoutKey(e).Text)
		g.mu.Lock()
		g.recentEvents.add(e)
		g.eventCounts[e.Kind] += max(e.Publishers, 1)
		g.mu.Unlock()
	}
}

// withoutKey returns e for the log, or for a caller who may not read its queue's messages.
func withoutKey(e bsonproto.Event) bsonproto.Event {
	if e.Key != "" {
		e.Text, e.Key = strings.ReplaceAll(e.Text, e.Key, "(hidden)"), ""
	}
	return e
}

func (g *GCM) listEvents(_ context.Context, caller *auth.Caller, r bsonproto.EventsRequest) (any, error) {
	g.mu.Lock()
	reply := g.recentEvents.after(r.After)
	g.mu.Unlock()
	for i, e := range reply.Events {
		if e.Key != "" && !maySeeKeys(caller, e.Queue) {
			reply.Events[i] = withoutKey(e)
		}
	}
	return reply, nil
}

// healthInterval is how often the queues' health is checked. A change that two checks in a row find is an event.
const healthInterval = time.Second

// watchHealth records changes of health, and queues that cannot grow, until ctx ends. Each GCM does so for
// itself, since one without a majority could store nothing.
func (g *GCM) watchHealth(ctx context.Context) {
	if clock.Sleep(ctx, healthInterval) != nil {
		return
	}
	var history planner.HealthHistory
	var blocked planner.BlockedHistory
	changed, checks := g.nextChange(), 0
	clock.Every(ctx, healthInterval, func() {
		select {
		case <-changed:
			changed, checks = g.nextChange(), 0
		default:
		}
		if checks < 2 && g.current().Cluster != "" { // A third check of the same view could find nothing new.
			checks++
			v := g.view()
			g.recordEvents(history.Observe(v)...)
			g.recordEvents(blocked.Observe(v, time.Now())...)
		}
	})
}
