package gcm

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file has the GCM's part in the export and the import of a queue. The messages never pass through it.

func (g *GCM) definition(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	if err := g.requireLevel(ctx, level.OfCommand(r.Cmd)); err != nil {
		return nil, err
	}
	s := g.current()
	q, err := state.ExportableQueue(s, r.Queue)
	if err != nil {
		return nil, err
	}
	return export.DefinitionReply{Reply: bsonproto.Success(), Definition: export.Define(q), Queue: s.Describe(q)}, nil
}

// planImport makes all the checks of commitImport that it can, so that no upload is wasted.
func (g *GCM) planImport(ctx context.Context, caller *auth.Caller, r export.PlanRequest) (_ any, err error) {
	if err := g.requireLevel(ctx, level.OfCommand(r.Cmd)); err != nil {
		return nil, err
	}
	v, plan := g.view(), export.Plan{Reply: bsonproto.Success()}
	old := v.State.Queues.Get(r.Queue)
	if old != nil && old.ImportedFrom != "" && old.ImportedFrom == r.Outline.ID {
		plan.Imported, plan.Storage = true, *old.Storage
		return plan, nil
	}
	if err := g.checkReplaceable(ctx, v, old); err != nil {
		return nil, err
	}
	change := state.ImportQueue{Queue: r.Queue, QueueID: ident.New()}
	change.Hosts, err = v.PlaceImport(min(len(r.Outline.Cuts), bsonproto.MaxExchanges))
	if err != nil {
		return nil, err
	}
	if err := checkImport(v, caller, &change, r.Outline, r.Storage); err != nil {
		return nil, err
	}
	plan.Storage = change.Definition.Storage
	plan.ExpiredBefore = g.config.Clock.Now().UnixMicro() - plan.Storage.MaxAgeMillis*1000
	for _, id := range change.Hosts {
		plan.Hosts = append(plan.Hosts, v.State.HostName(id))
	}
	return plan, nil
}

// checkImport completes a change, and says why it would be refused.
func checkImport(v planner.View, caller *auth.Caller, change *state.ImportQueue, m export.Manifest, given bsonproto.Storage) error {
	if err := m.Check(); err != nil {
		return invalid("the export is malformed: %v", err)
	}
	for _, group := range m.Queue.Groups {
		if err := checkMayPublish(caller, &group.Results, &group.DeadTo); err != nil {
			return err
		}
	}
	if err := v.PlanImport(change, m, given); err != nil {
		return err
	}
	stop := state.Change{StopQueue: &state.StopQueue{Queue: change.Queue}}
	stopped, err := state.Apply(v.State, state.Change{Batch: []state.Change{stop}}) // A batch skips it if there is nothing to stop.
	if err == nil {
		_, err = state.Apply(stopped, state.Change{ImportQueue: change})
	}
	return err
}

// checkReplaceable refuses to import into a queue, unless it is durable and has never stored a message. q may be nil.
func (g *GCM) checkReplaceable(ctx context.Context, v planner.View, q *cluster.Queue) error {
	if q == nil {
		return nil
	}
	const advice = "import under another name, or first remove it with 'roqctl queue remove %[1]s'"
	if q.Storage == nil {
		return invalid("the queue %s is transient, and an import needs a durable one: "+advice, q.Name)
	}
	all, err := g.measure(ctx, v.State, q, nil)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(m measurement) bool { return m.end.Offset > 0 || m.delayed > 0 }) ||
		slices.ContainsFunc(q.Ends, func(e bsonproto.End) bool { return e.Offset > 0 }) {
		return bsonproto.Failf(bsonproto.ReasonExists, "the queue %s has stored messages, and an import adds to none: "+advice, q.Name)
	}
	for _, p := range q.Exchanges {
		for _, r := range p.Replicas { // A replica that does not hear of the stop could still take a message.
			if err := v.CheckConnected(r.Host); err != nil {
				return unavailable("cannot make sure that the queue %s stays empty, since %[2]v Start it, "+advice, q.Name, err)
			}
		}
	}
	return nil
}

func (g *GCM) commitImport(ctx context.Context, caller *auth.Caller, r export.CommitRequest) (any, error) {
	if err := g.requireLevel(ctx, level.OfCommand(r.Cmd)); err != nil {
		return nil, err
	}
	change, v := state.ImportQueue{Queue: r.Queue, QueueID: r.QueueID}, g.view()
	if len(r.Hosts) == 0 || len(r.Hosts) != len(r.Epochs) || len(r.Hosts) > bsonproto.MaxExchanges {
		return nil, invalid("an import needs a host and an epoch for each Exchange")
	}
	for _, name := range r.Hosts {
		id, err := v.Resolve(name)
		if err != nil {
			return nil, err
		}
		change.Hosts = append(change.Hosts, id)
	}
	m, err := g.claimUploads(ctx, v.State, change.Hosts, r)
	if err != nil {
		return nil, err
	}
	old := v.State.Queues.Get(r.Queue)
	if old != nil && old.ImportedFrom != "" && old.ImportedFrom == m.ID {
		return bsonproto.Success(), nil
	}
	if err := checkImport(v, caller, &change, m, r.Storage); err != nil {
		return nil, err
	}
	err = g.replaceEmpty(ctx, old, func() error {
		return g.launch(ctx, state.LaunchCreate, r.Queue, func(v planner.View) (state.Change, error) {
			event := v.Event(bsonproto.EventReplica, r.Queue, "imported the export of %s that was made at %s", m.Queue.Name, m.Time.UTC().Format(time.RFC3339))
			return state.Change{ImportQueue: &change, Event: event}, nil
		})
	})
	return bsonproto.Success(), err
}

// claimUploads has the hosts keep the staged logs, and returns the manifest that came with the first.
func (g *GCM) claimUploads(ctx context.Context, s *cluster.State, hosts []string, r export.CommitRequest) (m export.Manifest, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 2*electionTimeout)
	defer cancel()
	var claims errgroup.Group
	claims.SetLimit(claimsAtOnce)
	for i, id := range hosts {
		claims.Go(func() error {
			hello := wire.Hello{Service: wire.Claim, Queue: r.QueueID, Epoch: r.Epochs[i], Upload: &export.Upload{Queue: r.Queue}}
			welcome, err := g.config.Mesh.Ask(ctx, s.HostName(id), hello)
			if err == nil && i == 0 {
				err = level.Decode(welcome.Manifest, &m)
			}
			if err != nil {
				return unavailable("the host %s does not have its part of the import, so nothing was changed: %.300v", s.HostName(id), err)
			}
			return nil
		})
	}
	if err := claims.Wait(); err != nil {
		return m, err
	}
	if !slices.EqualFunc(m.Queue.Exchanges, r.Epochs, func(x export.Exchange, epoch int64) bool { return x.Epoch == epoch }) {
		return m, invalid("the uploads are not those of the export's Exchanges")
	}
	return m, nil
}

const claimsAtOnce = 16

// replaceEmpty calls replace once old, which may be nil, is stopped and known to be empty. If that fails, old runs again.
func (g *GCM) replaceEmpty(ctx context.Context, old *cluster.Queue, replace func() error) error {
	if old == nil {
		return replace()
	}
	if err := g.checkReplaceable(ctx, g.view(), old); err != nil { // A queue that is in use must not even be stopped.
		return err
	}
	var err error
	if q := g.current().Queues.Get(old.Name); q != nil && q.ID == old.ID && q.Running {
		stop := state.Change{Guard: &state.Guard{Queue: q.Name, Revision: q.Revision}, StopQueue: &state.StopQueue{Queue: q.Name}}
		_, err = g.commit(ctx, stop)
		err = cmp.Or(err, g.awaitHosts(ctx, q.Hosts(), g.current().Revision))
	}
	if err == nil {
		v := g.view()
		err = g.checkReplaceable(ctx, v, v.State.Queues.Get(old.Name))
	}
	if err == nil {
		err = replace()
	}
	if q := g.current().Queues.Get(old.Name); err != nil && old.Running && q != nil && q.ID == old.ID && !q.Running {
		if _, startErr := g.startQueue(ctx, bsonproto.QueueRequest{Queue: old.Name}); startErr != nil {
			return bsonproto.Failf(bsonproto.ReasonOf(err), "%v; the queue may still be stopped: %v", err, startErr)
		}
	}
	return err
}
