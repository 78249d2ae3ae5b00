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
	if err := pendingError(g.awaitProgress(ctx, effectTimeout, func(v planner.View) planner.Progress { return v.ClusterProgress(revision) })); err != nil {
		return err
	}
	for retry := (backoff.Backoff{Min: 5 * time.Millisecond, Max: retryInterval}); ; {
		behind := g.gcmsBehind(ctx, revision)
		if len(behind) == 0 || time.Now().After(deadline) || g.status().stopping || !retry.Wait(ctx) {
			return pendingError(planner.Progress{WaitingFor: strings.Join(behind, ", ")})
		}
	}
}

// gcmsBehind names the members that answer, and whose users are from a State before revision.
func (g *GCM) gcmsBehind(ctx context.Context, revision int64) (names []string) {
	for _, r := range g.probeMembers(ctx) {
		if r.UsersRevision != 0 && r.UsersRevision < revision {
			names = append(names, r.From.Host)
		}
	}
	slices.Sort(names)
	return names
}
