package client

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
)

// ClusterStatus returns the cluster's level, its GCMs and hosts, and the health of each queue.
func (c *Client) ClusterStatus(ctx context.Context) (ClusterStatus, error) {
	var reply bsonproto.ClusterStatusReply
	err := c.read(ctx, bsonproto.CmdClusterStatus, &reply)
	return reply.Status, err
}

// Hosts describes all hosts, in the order of their names.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	var reply bsonproto.HostsReply
	err := c.read(ctx, bsonproto.CmdListHosts, &reply)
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
	var reply bsonproto.GCMsReply
	err := c.read(ctx, bsonproto.CmdListGCMs, &reply)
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
	var reply bsonproto.BackupReply
	err := c.read(ctx, bsonproto.CmdBackup, &reply)
	return reply.Backup, err
}

func (c *Client) changeHost(ctx context.Context, cmd bsonproto.Command, host string) error {
	return c.change(ctx, bsonproto.HostRequest{Cmd: cmd, Host: host})
}

// change sends the GCM a request that changes the cluster.
func (c *Client) change(ctx context.Context, request any) error {
	return c.whileOpen(ctx, func(ctx context.Context) error { return c.gcms.Change(ctx, request) })
}

// read sends the GCM a command that has no arguments and changes nothing.
func (c *Client) read(ctx context.Context, cmd bsonproto.Command, reply any) error {
	return c.whileOpen(ctx, func(ctx context.Context) error { return c.gcms.Read(ctx, bsonproto.Header{Cmd: cmd}, reply) })
}
