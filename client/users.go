package client

import (
	"context"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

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
	request := bsonproto.AddUserRequest{Cmd: bsonproto.CmdAddUser, Name: config.Name, Rights: config.Rights, CurveKey: config.CurveKey}
	if config.Secret != "" {
		if len(config.Secret) < minSecret {
			return fmt.Errorf("a secret needs at least %d random characters: make one with crypto/rand.Text", minSecret)
		}
		request.SecretHash = auth.HashSecret(config.Secret)
	}
	return c.change(ctx, request)
}

// Users describes all users, in the order of their names.
func (c *Client) Users(ctx context.Context) ([]User, error) {
	var reply bsonproto.UsersReply
	err := c.read(ctx, bsonproto.CmdListUsers, &reply)
	return reply.Users, err
}

// RemoveUser removes a user. Each host closes the user's connections as soon as it learns of that.
func (c *Client) RemoveUser(ctx context.Context, name string) error {
	return c.change(ctx, bsonproto.RemoveUserRequest{Cmd: bsonproto.CmdRemoveUser, Name: name})
}
