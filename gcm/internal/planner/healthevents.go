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

// HealthHistory turns changes of health into events. The zero value assumes that all was healthy.
type HealthHistory struct {
	majority debouncer
	queues   map[string]debouncer
}

// debouncer tells a lasting change of health from a passing one, such as an election. "" stands for healthy.
type debouncer struct{ previous, reported bsonproto.Health }

func (d *debouncer) observe(now bsonproto.Health) (changed bool) {
	if now == bsonproto.HealthOK || now == bsonproto.HealthStopped {
		now = ""
	}
	changed = now == d.previous && now != d.reported
	d.previous = now
	if changed {
		d.reported = now
	}
	return changed
}

// Observe returns an event for each change of health that the previous call saw too.
func (h *HealthHistory) Observe(v View) (events []bsonproto.Event) {
	if v.NoMajority { // Every queue is then unknown, and one event says so for all.
		if h.majority.observe(bsonproto.HealthUnknown) {
			events = append(events, *v.Event(bsonproto.EventHealth, "", "this GCM has lost touch with a majority: nothing can change or fail over"))
		}
		return events
	}
	if h.majority.observe(bsonproto.HealthOK) {
		events = append(events, *v.Event(bsonproto.EventHealth, "", "this GCM is in touch with a majority again"))
	}
	before := h.queues
	h.queues = map[string]debouncer{}
	for _, q := range v.Healths() {
		d := before[q.Name]
		if d.observe(q.Health) {
			events = append(events, *v.Event(bsonproto.EventHealth, q.Name, "%s: %s", q.Health, q.Reason))
		}
		if d != (debouncer{}) {
			h.queues[q.Name] = d
		}
	}
	return events
}
