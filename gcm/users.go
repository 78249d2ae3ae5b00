package gcm

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/security/auth"
)

func (g *GCM) addUser(ctx context.Context, r bsonproto.AddUserRequest) (any, error) {
	user := auth.User{Name: r.Name, Rights: r.Rights, SecretHash: r.SecretHash, CurveKey: r.CurveKey}
	return bsonproto.Success(), g.changeUsers(ctx, state.Change{AddUser: &state.AddUser{User: user}})
}

func (g *GCM) removeUser(ctx context.Context, caller *auth.Caller, r bsonproto.RemoveUserRequest) (any, error) {
	return bsonproto.Success(), g.changeUsers(ctx, state.Change{RemoveUser: &state.RemoveUser{Name: r.Name, By: caller.Name()}})
}

func (g *GCM) listUsers(context.Context, bsonproto.Header) (any, error) {
	reply := bsonproto.UsersReply{Reply: bsonproto.Success()}
	for _, u := range g.current().Users {
		reply.Users = append(reply.Users, bsonproto.User{Name: u.Name, Rights: u.Rights, HasSecret: u.SecretHash != "", CurveKey: u.CurveKey})
	}
	return reply, g.checkSecured()
}

func (g *GCM) checkSecured() error {
	if g.config.Server.Gate() == nil {
		return bsonproto.Failf(bsonproto.ReasonConflict,
			"this cluster has no security, and so no users: run 'roqctl security init', and start each roqd with --security")
	}
	return nil
}

// changeUsers returns when every host and GCM within reach goes by the change.
func (g *GCM) changeUsers(ctx context.Context, change state.Change) error {
	if err := g.checkSecured(); err != nil {
		return err
	}
	stored, err := g.commit(ctx, change)
	if err != nil {
		return err
	}
	g.shareUsers(ctx)
	revision, deadline := stored.after.Revision, time.Now().Add(g.timing.effect)
	if err := pending(g.settle(ctx, deadline, func(v planner.View) planner.Progress { return v.Spreading(revision) })); err != nil {
		return err
	}
	for retry := (backoff.Backoff{Min: 5 * time.Millisecond, Max: tendInterval}); ; {
		behind := g.gcmsBehind(ctx, revision)
		if len(behind) == 0 || time.Now().After(deadline) || g.isStopping() || !retry.Wait(ctx) {
			return pending(planner.Progress{WaitingFor: strings.Join(behind, ", ")})
		}
	}
}

// gcmsBehind names the members that answer, and let users in by a State before revision.
func (g *GCM) gcmsBehind(ctx context.Context, revision int64) (names []string) {
	s := g.standing()
	for _, r := range g.probe(ctx, s.Peers) {
		if r.From.Group == s.Group && r.UsersRevision != 0 && r.UsersRevision < revision {
			names = append(names, r.From.Host)
		}
	}
	slices.Sort(names)
	return names
}

// keepUsers keeps the gate up to date, and gives a secured cluster its first admin.
func (g *GCM) keepUsers(ctx context.Context) {
	gate := g.config.Server.Gate()
	if gate == nil {
		return
	}
	defer gate.SetCurrent(gateSource, false)
	for ctx.Err() == nil {
		g.mu.Lock()
		changed := g.changed.Next()
		g.mu.Unlock()
		g.shareUsers(ctx)
		if lease := g.standing().leading; lease != 0 && len(g.current().Users) == 0 {
			_, err := g.commitUnder(ctx, lease, state.Change{AddUser: &state.AddUser{User: gate.FirstAdmin(), First: true}})
			if err == nil {
				g.config.Log.Info("added the first admin", "user", gate.FirstAdmin().Name)
				continue
			}
			g.config.Log.Warn("cannot add the first admin; will keep trying", "cause", err)
			changed = nil // a failure may itself be a change, and must not make this spin
		}
		select {
		case <-changed:
		case <-time.After(tendInterval):
		case <-ctx.Done():
		}
	}
}

// gateSource is what the gate knows this GCM by.
const gateSource = "gcm"

// shareUsers keeps from the gate the States that a restart replays, whose users may be long gone.
func (g *GCM) shareUsers(ctx context.Context) {
	if g.readable(ctx) != nil {
		return
	}
	gate, current := g.config.Server.Gate(), g.isCurrent()
	s := g.current()
	gate.SetUsers(s.Revision, s.Users)
	gate.SetCurrent(gateSource, current)
}
