package client

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
)

// GCMs describes the members of the GCM, in the order of their hosts.
func (c *Client) GCMs(ctx context.Context) ([]GCM, error) {
	var reply bsonproto.GCMsReply
	err := c.list(ctx, bsonproto.CmdListGCMs, &reply)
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
	err := c.list(ctx, bsonproto.CmdBackup, &reply)
	return reply.Backup, err
}
