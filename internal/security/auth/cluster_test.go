package auth_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func logHas(t *testing.T, n *testkit.Node, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(n.Log()) {
		t.Errorf("the log has no line like %s", pattern)
	}
}

func observer() bsonproto.Rights { return bsonproto.Rights{Observe: []string{"*"}} }

func knock(t *testing.T, dialer wire.Dialer, n *testkit.Node) error {
	c, err := dialer.Dial(t.Context(), address.OfHost(n.Name()), zmtp.Dealer)
	if err == nil {
		c.Close()
	}
	return err
}

func TestAUserReachesNoOtherQueue(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, c *testkit.Cluster) {
		w := newWorld(t, c)
		p := w.user(t, "ann", map[string]string{"admin": "orders*"})
		billing, err := w.Client().Queue(t.Context(), "billing")
		must(t, err)

		for _, second := range []string{"QName", "qname", "Queue", "queue"} {
			for _, names := range [][2]any{{absent, "billing"}, {"billing", absent}, {"billing", nil}} {
				request := bson.D{{Key: "CMD", Value: bsonproto.CmdRemoveQueue}, {Key: "QName", Value: names[0]}, {Key: second, Value: names[1]}}
				if p.command(t.Context(), w.AdminAddr(), bsonproto.Marshal(request)) == nil {
					t.Fatalf("%v removed a queue", request)
				}
			}
		}
		hello := wire.Hello{Service: wire.Subscribe, Queue: billing.ID, Epoch: billing.Exchanges[0].Epoch}
		if _, _, err := wire.Open(t.Context(), p.dialer, billing.Host, hello); !errors.Is(err, bsonproto.ErrRefused) {
			t.Errorf("subscribing by another queue's ID: %v", err)
		}
		group := doc{"CMD": bsonproto.CmdCreateGroup, "QName": orders, "Group": doc{"Name": "leak", "Results": "billing"}}
		if err := p.command(t.Context(), w.AdminAddr(), bsonproto.Marshal(group)); !errors.Is(err, bsonproto.ErrRefused) {
			t.Errorf("sending results to another queue: %v", err)
		}

		bob := w.ClientAs(w.user(t, "bob", map[string]string{"publish": orders}).User)
		if queues, err := bob.Queues(t.Context()); err != nil || len(queues) != 1 || queues[0].Name != orders {
			t.Errorf("a publisher lists %v, %v", queues, err)
		}
		if stats, err := bob.AllStats(t.Context()); err != nil || len(stats) != 0 {
			t.Errorf("a publisher sees the figures %v, %v", stats, err)
		}
		if stats, err := w.ClientAs(p.User).AllStats(t.Context()); err != nil || len(stats) != 1 || stats[0].Name != orders {
			t.Errorf("the admin of one queue sees the figures %v, %v", stats, err)
		}
	})
}

func TestUsersChangeOnAllHostsBeforeTheReply(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true, GCMs: 3, Hosts: 3, SeparateGCM: true}, func(t *testing.T, c *testkit.Cluster) {
		nodes := []*testkit.Node{c.GCMNode(), c.Node(0), c.Node(1), c.Node(2)}
		gate, err := auth.OpenGate(filepath.Join(c.SecurityDir(), "127.0.0.1"))
		must(t, err)
		for round := range 6 { // through each GCM, and with a name that was used before
			admin, secret := person{dialer: dialerOf(t, c, c.Admin().Path)}, auth.NewSecret()
			o := nodes[round%3].Options()
			addr := shifted(nodes[round%3].LookupAddr(), o.AdminPort-o.LookupPort)
			ann := wire.Dialer{Socket: c.Dial, Credentials: gate.UserCredentials("ann", secret)}
			add := bsonproto.AddUserRequest{Cmd: bsonproto.CmdAddUser, Name: "ann", Rights: observer(), SecretHash: auth.HashSecret(secret)}
			must(t, admin.command(t.Context(), addr, bsonproto.Marshal(add)))
			var open []*zmtp.Conn
			for _, n := range nodes {
				port := n.GatewayAddr()
				if n == c.GCMNode() { // which has no host
					port = n.LookupAddr()
				}
				conn, err := ann.Dial(t.Context(), port, zmtp.Req)
				must(t, err)
				defer conn.Close()
				open = append(open, conn)
			}

			must(t, admin.command(t.Context(), addr, bsonproto.Marshal(bsonproto.RemoveUserRequest{Cmd: bsonproto.CmdRemoveUser, Name: "ann"})))
			for i, n := range nodes {
				if err := knock(t, ann, n); !errors.Is(err, bsonproto.ErrRefused) {
					t.Fatalf("%s answers a removed user: %v", n.Name(), err)
				}
				open[i].SetReadDeadline(time.Now().Add(testTimeout))
				if _, err := open[i].Receive(wire.MaxDocument); !zmtp.IsHangUp(err) {
					t.Fatalf("%s keeps a removed user's connection: %v", n.Name(), err)
				}
			}
		}
	})
}

func TestUsersSurviveARestartAndARestore(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Secure: true})
	n := c.Node(0)
	kept, gone := dialerOf(t, c, c.AddUser("kept", observer()).Path), dialerOf(t, c, c.AddUser("gone", observer()).Path)
	must(t, c.Client().RemoveUser(t.Context(), "gone"))
	body, err := person{dialer: dialerOf(t, c, c.Admin().Path)}.ask(t.Context(), c.AdminAddr(), zmtp.Req, bsonproto.Marshal(doc{"CMD": bsonproto.CmdBackup}))
	must(t, err)
	var reply bsonproto.BackupReply
	must(t, bsonproto.Unmarshal(body, &reply))
	backup := filepath.Join(t.TempDir(), "backup")
	must(t, os.WriteFile(backup, reply.Backup, 0o600))

	for _, restore := range []bool{false, true} {
		n.Stop()
		if restore {
			n.Wipe()
			n.Configure(func(o *settings.Options) { o.Restore = backup })
		}
		n.Launch()
		testkit.Eventually(t, "both users have their answer", func() bool {
			keptErr, goneErr := knock(t, kept, n), knock(t, gone, n)
			if errors.Is(keptErr, bsonproto.ErrRefused) || goneErr == nil {
				t.Fatalf("while starting, the user got %v, and the removed one %v", keptErr, goneErr)
			}
			return keptErr == nil && errors.Is(goneErr, bsonproto.ErrRefused)
		})
	}
}

func TestAGCMThatMissedAUserDoesNotRefuseIt(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true, GCMs: 3}, func(t *testing.T, c *testkit.Cluster) {
		late, admin := c.Node(2), dialerOf(t, c, c.Admin().Path)
		late.Stop()
		testkit.Eventually(t, "the others have a leader", func() bool { return c.Node(0).IsReady() && c.Node(1).IsReady() })
		ann := dialerOf(t, c, c.AddUser("ann", observer()).Path)
		c.Node(0).Stop()
		c.Node(1).Stop()

		late.Launch()
		// Alone, it goes by its state only if it knows that its whole log was committed, which is up to chance.
		host := person{dialer: dialerOf(t, c, filepath.Join(c.SecurityDir(), "127.0.0.1"))}
		switch err := host.command(t.Context(), late.LookupAddr(), []byte("2000,"+absent)); {
		case err != nil && strings.Contains(err.Error(), "knows no such queue"):
			testkit.Eventually(t, "it lets in those that it knew", func() bool { return knock(t, admin, late) == nil })
		case err != nil && strings.Contains(err.Error(), "which of its changes count"):
			t.Log("its state is not fit to read")
		default:
			t.Fatalf("a lookup got %v", err)
		}
		if err := knock(t, ann, late); err == nil || errors.Is(err, bsonproto.ErrRefused) {
			t.Fatalf("want a failure that is retried, got %v", err)
		}
		c.Node(0).Launch()
		c.Node(1).Launch()
		testkit.Eventually(t, "it lets the new user in", func() bool { return knock(t, ann, late) == nil })
	})
}

func TestTheLogNamesWhoAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, c *testkit.Cluster) {
		ann := c.AddUser("ann", bsonproto.Rights{Admin: []string{orders}})
		asAnn := c.ClientAs(ann)
		must(t, asAnn.CreateQueue(t.Context(), client.QueueConfig{Name: orders}))
		twice := c.Client().AddUser(t.Context(), client.UserConfig{Name: "ann", Rights: observer(), Secret: ann.Secret})
		if refused := asAnn.RemoveUser(t.Context(), "admin"); twice == nil || !errors.Is(refused, client.ErrRefused) {
			t.Fatalf("adding a user twice: %v; removing one without the right: %v", twice, refused)
		}
		must(t, c.Client().RemoveUser(t.Context(), "ann"))

		for _, line := range []string{
			`user=admin command="add user" target=ann outcome=done`,
			`user=ann command="create queue" target=orders outcome=done`,
			`user=admin command="add user" target=ann outcome=failed cause="the user ann exists`,
			`refused a command.* user=ann command="remove user" target=admin`,
			`user=admin command="remove user" target=ann outcome=done`,
		} {
			logHas(t, c.Node(0), line)
		}
		for _, u := range []testkit.User{ann, c.Admin()} {
			leaked := func(secret string) bool { return strings.Contains(c.Node(0).Log(), secret) }
			if slices.ContainsFunc([]string{u.Secret, auth.HashSecret(u.Secret), u.CurveSecretKey}, leaked) {
				t.Errorf("the log holds a secret of %s", u.User)
			}
		}
	})
}

func TestAClusterWithoutSecurityHasNoUsers(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, c *testkit.Cluster) {
		for _, cmd := range []bsonproto.Command{bsonproto.CmdAddUser, bsonproto.CmdListUsers, bsonproto.CmdRemoveUser, bsonproto.CmdSetUser, bsonproto.CmdRotateUser} {
			err := person{dialer: wire.Dialer{Socket: c.Dial}}.command(t.Context(), c.AdminAddr(), bsonproto.Marshal(doc{"CMD": cmd, "Name": "ann"}))
			if failure, ok := errors.AsType[*bsonproto.Failure](err); !ok || failure.Reason != bsonproto.ReasonConflict || !strings.Contains(failure.Comment, "--security") {
				t.Errorf("command %d: %v", cmd, err)
			}
		}
	})
}
