package gcm

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file has the commands on groups of workers, and on their shared values.

// clockSlack is how far a caller's clock may be ahead, before its present counts as the future.
const clockSlack = time.Second

func (g *GCM) createGroup(ctx context.Context, caller *auth.Caller, r bsonproto.GroupRequest) (any, error) {
	group := r.Group
	group.Starts, group.CallAttempts, group.Paused = nil, 0, false
	if err := checkMayPublish(caller, &group.Results, &group.DeadTo); err != nil {
		return nil, err
	}
	if from, now := time.UnixMicro(group.FromMicros), g.config.Clock.Now(); from.After(now.Add(clockSlack)) {
		return nil, invalid("a group cannot start in the future: %s is after the GCM's time, %s",
			from.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	if err := g.requireLevel(ctx, level.Needed(group)); err != nil { // This may wait for the level, which decides the defaults.
		return nil, err
	}
	if r.FromNow {
		if err := g.startAtEnd(ctx, r.Queue, &group); err != nil {
			return nil, err
		}
	}
	change := state.Change{EditGroup: &state.EditGroup{Queue: r.Queue, Group: group}}
	if g.current().Level > level.First {
		change.EditGroup.Group, change.EditGroup.Explicit = state.WithDefaults(group), r.Explicit
		change.Event = g.groupEvent(r.Queue, "created the group %s", group.Name)
		if q := g.current().Queues.Get(r.Queue); q != nil && q.Keyed != nil && !group.Ordered {
			change.Event = g.groupEvent(r.Queue, "created the group %s, which is not ordered: it runs a key's jobs in any order", group.Name)
		}
	}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, change)
}

// checkMayPublish keeps a caller from having other users' workers publish where it may not.
func checkMayPublish(caller *auth.Caller, queues ...*string) error {
	for _, queue := range queues {
		if queue == nil || *queue == "" {
			continue
		}
		if err := caller.Check(auth.Publish, *queue); err != nil {
			return err
		}
	}
	return nil
}

func (g *GCM) groupEvent(queue, format string, args ...any) *bsonproto.Event {
	return g.view().Event(bsonproto.EventGroup, queue, format, args...)
}

// startAtEnd gives a new group the Exchanges' present offsets as its start, since a time cannot say exactly where that is.
func (g *GCM) startAtEnd(ctx context.Context, queue string, group *bsonproto.Group) error {
	s := g.current()
	q, err := state.DurableQueue(s, queue)
	if err != nil {
		return err
	}
	if _, exists := state.FindGroup(q, group.Name); exists {
		return nil
	}
	group.FromMicros, group.Starts = g.config.Clock.Now().UnixMicro(), make([]bsonproto.End, len(q.Exchanges))
	if err := g.requireLevel(ctx, level.Needed(group)); err != nil {
		return err
	}
	all, err := g.measure(ctx, s, q, nil)
	for i, m := range all {
		group.Starts[i] = m.end
	}
	return err
}

func (g *GCM) removeGroup(ctx context.Context, r bsonproto.GroupRequest) (any, error) {
	change := state.Change{EditGroup: &state.EditGroup{Queue: r.Queue, Group: bsonproto.Group{Name: r.Group.Name}, Remove: true}}
	if g.current().Level > level.First {
		change.EditGroup.Remember = true
		change.Event = g.groupEvent(r.Queue, "removed the group %s", r.Group.Name)
	}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, change)
}

func (g *GCM) setGroup(ctx context.Context, caller *auth.Caller, r bsonproto.SetGroupRequest) (any, error) {
	if err := checkMayPublish(caller, r.Group.Results, r.Group.DeadTo); err != nil {
		return nil, err
	}
	change := state.SetGroup{Queue: r.Queue, Group: r.Group}
	if r.DefaultAttempts {
		defaults := state.WithDefaults(bsonproto.Group{})
		change.Group.MaxAttempts, change.CallAttempts = &defaults.MaxAttempts, defaults.CallAttempts
	}
	settings := describeChange(change.Group)
	if settings == "" {
		return nil, invalid("name a setting of the group to change")
	}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{
		SetGroup: &change,
		Event:    g.groupEvent(r.Queue, "changed the group %s: %s", r.Group.Name, settings),
	})
}

// describeChange lists the settings that c gives.
func describeChange(c bsonproto.GroupChange) string {
	duration := func(millis int64) string { return (time.Duration(millis) * time.Millisecond).String() }
	queue := func(name string) string { return cmp.Or(name, "no queue") }
	return strings.Join(slices.Concat(
		describeSetting("max attempts", c.MaxAttempts, strconv.Itoa),
		describeSetting("back-off from", c.MinBackoffMillis, duration),
		describeSetting("back-off up to", c.MaxBackoffMillis, duration),
		describeSetting("ack timeout", c.AckTimeoutMillis, duration),
		describeSetting("results to", c.Results, queue),
		describeSetting("all results", c.AllResults, strconv.FormatBool),
		describeSetting("dead jobs to", c.DeadTo, queue),
		describeSetting("hold on dead", c.HoldOnDead, strconv.FormatBool),
	), ", ")
}

func describeSetting[T any](name string, value *T, format func(T) string) []string {
	if value == nil {
		return nil
	}
	return []string{name + " " + format(*value)}
}

func (g *GCM) pauseOrResumeGroup(ctx context.Context, r bsonproto.GroupRequest) (any, error) {
	paused, verb := r.Cmd == bsonproto.CmdPauseGroup, "resumed"
	if paused {
		verb = "paused"
	}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{
		SetGroup: &state.SetGroup{Queue: r.Queue, Group: bsonproto.GroupChange{Name: r.Group.Name}, Paused: &paused},
		Event:    g.groupEvent(r.Queue, "%s the group %s", verb, r.Group.Name),
	})
}

func (g *GCM) editValue(ctx context.Context, r bsonproto.ValueRequest) (any, error) {
	edit := state.EditValue{Queue: r.Queue, Value: r.Value, Remove: r.Cmd == bsonproto.CmdRemoveValue}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{EditValue: &edit})
}

func (g *GCM) listValues(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	q, err := state.DurableQueue(g.current(), r.Queue)
	if err != nil {
		return nil, err
	}
	return bsonproto.ValuesReply{Reply: bsonproto.Success(), Values: q.Values}, nil
}
