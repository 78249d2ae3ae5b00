package planner

import (
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
)

// Healths returns the health of all queues, by name.
func (v View) Healths() []bsonproto.QueueHealth {
	var all []bsonproto.QueueHealth
	for _, name := range slices.Sorted(maps.Keys(v.State.Queues)) {
		q := v.Describe(v.State.Queues[name])
		all = append(all, bsonproto.QueueHealth{Name: name, Health: q.Health, Reason: q.Reason})
	}
	return all
}

// HealthHistory turns changes of health into events. The zero value takes all to be well.
type HealthHistory struct {
	majority lasting
	queues   map[string]lasting
}

// lasting tells a change that lasts from a passing one, such as an election. "" stands for well.
type lasting struct{ seen, told bsonproto.Health }

func (l *lasting) look(now bsonproto.Health) (news bool) {
	if now == bsonproto.HealthOK || now == bsonproto.HealthStopped {
		now = ""
	}
	news = now == l.seen && now != l.told
	l.seen = now
	if news {
		l.told = now
	}
	return news
}

// Look returns an event for each change that the last look saw too.
func (h *HealthHistory) Look(v View) (events []bsonproto.Event) {
	if v.NoMajority { // That makes every queue unknown, which one event can say.
		if h.majority.look(bsonproto.HealthUnknown) {
			events = append(events, *v.Event(bsonproto.EventHealth, "", "this GCM has lost touch with a majority: nothing can change or fail over"))
		}
		return events
	}
	if h.majority.look(bsonproto.HealthOK) {
		events = append(events, *v.Event(bsonproto.EventHealth, "", "this GCM is in touch with a majority again"))
	}
	before := h.queues
	h.queues = map[string]lasting{}
	for _, q := range v.Healths() {
		l := before[q.Name]
		if l.look(q.Health) {
			events = append(events, *v.Event(bsonproto.EventHealth, q.Name, "%s: %s", q.Health, q.Reason))
		}
		if l != (lasting{}) {
			h.queues[q.Name] = l
		}
	}
	return events
}
