package client

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

// ClusterStatus returns the cluster's level, its GCMs and hosts, and the health of each queue.
func (c *Client) ClusterStatus(ctx context.Context) (ClusterStatus, error) {
	reply, err := read[bsonproto.ClusterStatusReply](ctx, c, bsonproto.CmdClusterStatus)
	return reply.Status, err
}

// Hosts describes all hosts, in the order of their names.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	reply, err := read[bsonproto.HostsReply](ctx, c, bsonproto.CmdListHosts)
	return reply.Hosts, err
}

// DrainHost begins to move a host's Monitors and Exchanges to other hosts. When all have gone,
// [Client.Hosts] shows it as [HostDrained].
func (c *Client) DrainHost(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdDrainHost, host)
}

// ResumeHost lets a draining or drained host take work again.
func (c *Client) ResumeHost(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdResumeHost, host)
}

// RemoveHost makes the cluster forget a host.
func (c *Client) RemoveHost(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdRemoveHost, host)
}

// GCMs describes the members of the GCM, in the order of their hosts.
func (c *Client) GCMs(ctx context.Context) ([]GCM, error) {
	reply, err := read[bsonproto.GCMsReply](ctx, c, bsonproto.CmdListGCMs)
	return reply.GCMs, err
}

// AddGCM has a registered host run a member of the GCM, and returns when that votes.
func (c *Client) AddGCM(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdAddGCM, host)
}

// RemoveGCM removes a host's member of the GCM, alive or dead. The host keeps its queues.
func (c *Client) RemoveGCM(ctx context.Context, host string) error {
	return c.changeHost(ctx, bsonproto.CmdRemoveGCM, host)
}

// Backup returns the cluster's definitions, as the file that roqd --restore takes. It holds no
// messages.
func (c *Client) Backup(ctx context.Context) ([]byte, error) {
	reply, err := read[bsonproto.BackupReply](ctx, c, bsonproto.CmdBackup)
	return reply.Backup, err
}

func (c *Client) changeHost(ctx context.Context, cmd bsonproto.Command, host string) error {
	return c.change(ctx, bsonproto.HostRequest{Cmd: cmd, Host: host})
}

func (c *Client) change(ctx context.Context, request any) error {
	return c.whileOpen(ctx, func(ctx context.Context) error { return c.gcms.Change(ctx, request) })
}

// read sends the GCM a command that has no arguments and changes nothing.
func read[Reply any](ctx context.Context, c *Client, cmd bsonproto.Command) (reply Reply, err error) {
	err = c.whileOpen(ctx, func(ctx context.Context) error { return c.gcms.Read(ctx, bsonproto.Header{Cmd: cmd}, &reply) })
	return reply, err
}

// minSecret is the length of a [crypto/rand.Text]. The cluster stores a fast hash, which is safe only
// for a secret that cannot be guessed.
const minSecret = 26

// UserConfig describes a new user, who needs a secret, a CURVE key or both.
type UserConfig struct {
	// Name is 1 to 64 of A-Z a-z 0-9 . _ @ - and starts with a letter or digit.
	Name   string
	Rights Rights
	// Secret must be random and at least 26 characters long, as [crypto/rand.Text] makes them. Only
	// its hash is sent.
	Secret string
	// CurveKey is the public key of the user's stock ZeroMQ sockets, in Z85.
	CurveKey string
}

// AddUser adds a user to a secured cluster.
func (c *Client) AddUser(ctx context.Context, config UserConfig) error {
	hash, err := hashSecret(config.Secret)
	if err != nil {
		return err
	}
	return c.change(ctx, bsonproto.AddUserRequest{
		Cmd: bsonproto.CmdAddUser, Name: config.Name, Rights: config.Rights, SecretHash: hash, CurveKey: config.CurveKey,
	})
}

// hashSecret returns what is sent of a secret, which is "" for none.
func hashSecret(secret string) (string, error) {
	switch {
	case secret == "":
		return "", nil
	case len(secret) < minSecret:
		return "", fmt.Errorf("a secret needs at least %d random characters: make one with crypto/rand.Text", minSecret)
	}
	return auth.HashSecret(secret), nil
}

// SetUser replaces all the rights of a user. What the user runs with a right that it loses ends, and the rest
// goes on. A new right works at once, also for a client that is connected already.
func (c *Client) SetUser(ctx context.Context, name string, rights Rights) error {
	return c.change(ctx, bsonproto.SetUserRequest{Cmd: bsonproto.CmdSetUser, Name: name, Rights: rights})
}

// UserRotation gives a user a new secret, a new CURVE key or both. One that is empty stays as it is.
type UserRotation struct {
	// Secret and CurveKey are as in [UserConfig].
	Secret, CurveKey string
	// Grace is how long the replaced ones go on working, from 0 to [MaxGrace]. Then their connections end.
	// The grace of an earlier rotation keeps its own end, unless this one ends sooner.
	Grace time.Duration
}

// RotateUser replaces a user's secret or key. After [ErrOutcomeUnknown] it is safe to repeat the same rotation.
func (c *Client) RotateUser(ctx context.Context, name string, rotation UserRotation) error {
	hash, err := hashSecret(rotation.Secret)
	if err != nil {
		return err
	}
	return c.change(ctx, bsonproto.RotateUserRequest{
		Cmd: bsonproto.CmdRotateUser, Name: name, SecretHash: hash, CurveKey: rotation.CurveKey, GraceMillis: rotation.Grace.Milliseconds(),
	})
}

// Users describes all users, in the order of their names.
func (c *Client) Users(ctx context.Context) ([]User, error) {
	reply, err := read[bsonproto.UsersReply](ctx, c, bsonproto.CmdListUsers)
	return reply.Users, err
}

// RemoveUser removes a user. Each host closes the user's connections as soon as it learns of that.
func (c *Client) RemoveUser(ctx context.Context, name string) error {
	return c.change(ctx, bsonproto.RemoveUserRequest{Cmd: bsonproto.CmdRemoveUser, Name: name})
}
