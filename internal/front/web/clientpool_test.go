package web_test

import (
	"errors"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/web"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
)

func TestClientsAreBoundedAndGoWithTheirUser(t *testing.T) {
	t.Parallel()
	all := web.NewClients(testkit.Start(t, testkit.Options{}).GCM(), 2)
	defer all.Close()
	acquire := func(caller *auth.Caller) (*client.Client, func()) {
		c, release, err := all.Acquire(t.Context(), caller)
		must(t, err)
		return c, release
	}
	use := func(caller *auth.Caller) *client.Client {
		c, release := acquire(caller)
		release()
		return c
	}
	awaitClosed := func(what string, c *client.Client) {
		testkit.Eventually(t, what+" is closed", func() bool { _, err := c.Queues(t.Context()); return errors.Is(err, client.ErrClosed) })
	}
	gate := new(auth.Gate)
	gate.SetUsers(1, []auth.User{{Name: "ann", SecretHash: auth.HashSecret("s")}})
	ann, err := gate.BySecret("ann", "s")
	must(t, err)

	busy, release := acquire(auth.Anyone())
	defer release()
	idle, anns := use(auth.Anyone()), use(ann)
	awaitClosed("the client that was idle longest", idle)
	if use(ann) != anns {
		t.Error("a second request dialled again")
	}
	gate.SetUsers(2, nil)
	awaitClosed("a removed user's client", anns)
	if _, err := busy.Queues(t.Context()); err != nil {
		t.Errorf("a client that is in use fails with: %v", err)
	}
}
