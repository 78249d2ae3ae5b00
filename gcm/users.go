package gcm

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/security/auth"
)

func (g *GCM) addUser(ctx context.Context, r bsonproto.AddUserRequest) (any, error) {
	user := auth.User{Name: r.Name, Rights: r.Rights, SecretHash: r.SecretHash, CurveKey: r.CurveKey}
	return bsonproto.Success(), g.changeUsers(ctx, state.Change{AddUser: &state.AddUser{User: user}})
}

func (g *GCM) removeUser(ctx context.Context, caller *auth.Caller, r bsonproto.RemoveUserRequest) (any, error) {
	return bsonproto.Success(), g.changeUsers(ctx, state.Change{RemoveUser: &state.RemoveUser{Name: r.Name, By: caller.Name()}})
}

func (g *GCM) setUser(ctx context.Context, r bsonproto.SetUserRequest) (any, error) {
	return bsonproto.Success(), g.changeUsers(ctx, state.Change{SetUser: &state.SetUser{Name: r.Name, Rights: r.Rights}})
}

func (g *GCM) rotateUser(ctx context.Context, r bsonproto.RotateUserRequest) (any, error) {
	grace := auth.Grace{Millis: r.GraceMillis, UntilMillis: g.config.Clock.Now().UnixMilli() + r.GraceMillis}
	rotation := state.RotateUser{Name: r.Name, SecretHash: r.SecretHash, CurveKey: r.CurveKey, Grace: grace}
	return bsonproto.Success(), g.changeUsers(ctx, state.Change{RotateUser: &rotation})
}

// graceInterval is how often the leader looks for graces that are over.
const graceInterval = time.Second

// endGraces removes the replaced secrets and keys from the State when their grace is over, until ctx ends.
// Each host shuts them out by its own clock, so this need not be punctual.
func (g *GCM) endGraces(ctx context.Context) {
	gate := g.config.Server.Gate()
	if gate == nil {
		return
	}
	clock.Every(ctx, graceInterval, func() {
		leadership := g.status().leadership
		if leadership == 0 {
			return
		}
		var ended []state.Change
		for _, u := range g.current().Users {
			for _, r := range u.Replaced {
				if gate.IsGraceOver(u, r) {
					ended = append(ended, state.Change{EndGrace: &state.EndGrace{Name: u.Name, Revision: r.Revision}})
				}
			}
		}
		if len(ended) == 0 {
			return
		}
		if _, err := g.commitAsLeader(ctx, leadership, state.Change{Batch: ended}); err != nil && ctx.Err() == nil {
			g.config.Log.Warn("cannot record the end of a user's grace; will keep trying", "cause", err)
		}
	})
}

func (g *GCM) listUsers(context.Context, bsonproto.Header) (any, error) {
	reply := bsonproto.UsersReply{Reply: bsonproto.Success()}
	for _, u := range g.current().Users {
		reply.Users = append(reply.Users, bsonproto.User{
			Name: u.Name, Rights: u.Rights, HasSecret: u.SecretHash != "", CurveKey: u.CurveKey, GraceUntil: u.GraceUntil(),
		})
	}
	return reply, g.checkSecured()
}

func (g *GCM) checkSecured() error {
	if g.config.Server.Gate() == nil {
		return conflict("this cluster has no security, and so no users: run 'roqctl security init', and start each roqd with --security")
	}
	return nil
}

// changeUsers returns when every host and GCM within reach has applied the change to its logins.
func (g *GCM) changeUsers(ctx context.Context, change state.Change) error {
	if err := g.checkSecured(); err != nil {
		return err
	}
	stored, err := g.commit(ctx, change)
	if err != nil {
		return err
	}
	g.setGateUsers(ctx)
	revision, deadline := stored.after.Revision, time.Now().Add(effectTimeout)
	if err := g.awaitHosts(ctx, slices.Collect(maps.Keys(stored.after.Hosts)), revision); err != nil {
		return err
	}
	for retry := (backoff.Backoff{Min: 5 * time.Millisecond, Max: retryInterval}); ; {
		var behind []string
		for _, r := range g.probeMembers(ctx) {
			if r.UsersRevision != 0 && r.UsersRevision < revision {
				behind = append(behind, r.From.Host)
			}
		}
		if len(behind) == 0 || time.Now().After(deadline) || g.status().stopping || !retry.Wait(ctx) {
			return pendingError(behind)
		}
	}
}

// gateSource is the name under which this GCM supplies the host's auth.Gate with users.
const gateSource = "gcm"

// updateGate keeps the gate's users up to date, and gives a secured cluster its first admin.
func (g *GCM) updateGate(ctx context.Context) {
	gate := g.config.Server.Gate()
	if gate == nil {
		return
	}
	defer gate.SetCurrent(gateSource, false)
	for ctx.Err() == nil {
		changed, s := g.nextChange(), g.status()
		g.setGateUsers(ctx)
		var retry <-chan time.Time
		if !s.caughtUp { // The State may become readable without a change.
			retry = time.After(retryInterval)
		}
		if s.leadership != 0 && len(g.current().Users) == 0 {
			_, err := g.commitAsLeader(ctx, s.leadership, state.Change{AddUser: &state.AddUser{User: gate.FirstAdmin(), First: true}})
			if err == nil {
				g.config.Log.Info("added the first admin", "user", gate.FirstAdmin().Name)
				continue
			}
			g.config.Log.Warn("cannot add the first admin; will keep trying", "cause", err)
			changed, retry = nil, time.After(retryInterval) // A failure may itself be a change, and must not make this spin.
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// setGateUsers skips the States that a restart replays, whose users may have been removed long ago.
func (g *GCM) setGateUsers(ctx context.Context) {
	if g.awaitReadable(ctx) != nil {
		return
	}
	gate, current := g.config.Server.Gate(), g.isCurrent()
	s := g.current()
	gate.SetUsers(s.Revision, s.Users)
	gate.SetCurrent(gateSource, current)
}
