package auth_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// isOpen reads what has arrived, and reports whether the server has not hung up behind it.
func isOpen(c *zmtp.Conn) bool {
	c.SetReadDeadline(time.Now().Add(time.Millisecond))
	for {
		if _, err := c.Receive(wire.MaxDocument); err != nil {
			return errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
}

type connection struct {
	*zmtp.Conn
	name string
	rule rule
}

// openEverything connects p to every port, and to the host port's services that last.
func (w *world) openEverything(t *testing.T, p person) (all []connection) {
	for _, row := range w.portRows() {
		c, err := p.dialer.Dial(t.Context(), row.addr, row.as)
		must(t, err)
		all = append(all, connection{c, row.name, row.rule})
	}
	for service, rule := range map[wire.Service]rule{
		wire.Publish: "publish", wire.MonitorPublisher: "publish", wire.Results: "publish",
		wire.Subscribe: "subscribe", wire.MonitorSubscriber: "subscribe", wire.Work: "subscribe", wire.KPIs: "observe",
	} {
		hello := wire.Hello{Service: service, Queue: w.orders.ID, Epoch: w.orders.Exchanges[0].Epoch, Group: "packers", Next: 1, Client: ident.New()}
		c, _, err := wire.Open(t.Context(), p.dialer, w.Node(0).Name(), hello)
		must(t, err)
		all = append(all, connection{c, string(service), rule})
	}
	return all
}

func TestALostRightEndsOnlyTheConnectionsThatUseIt(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, c *testkit.Cluster) {
		w := newWorld(t, c)
		ann := w.user(t, "ann", map[string]string{"admin": "*"})
		for _, grants := range []map[string]string{
			{"publish": "*", "subscribe": "*", "observe": "*"},
			{"publish": "orders*", "admin": "billing"},
			{"subscribe": "orders*", "publish": "billing"},
			{"observe": "orders*"},
		} {
			must(t, w.Client().SetUser(t.Context(), "ann", bsonproto.Rights{Admin: []string{"*"}}))
			open := w.openEverything(t, ann)
			ann.grants = grants
			must(t, w.Client().SetUser(t.Context(), "ann", rightsOf(grants)))
			for _, c := range open {
				if got := isOpen(c.Conn); got != ann.meets(c.rule) {
					t.Errorf("with %v, the connection to %s is open: %v", grants, c.name, got)
				}
				c.Close()
			}
		}
		logHas(t, w.Node(0), `closed a connection.*the user ann lacks the right to publish`)
	})
}

func TestAnOpenConnectionsCommandsFollowTheRights(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, c *testkit.Cluster) {
		conn, err := dialerOf(t, c, c.AddUser("ann", observer()).Path).Dial(t.Context(), c.AdminAddr(), zmtp.Dealer)
		must(t, err)
		defer conn.Close()
		ann := person{open: map[string]*zmtp.Conn{c.AdminAddr(): conn}}
		demote := func(name string) error {
			return ann.command(t.Context(), c.AdminAddr(), bsonproto.Marshal(bsonproto.SetUserRequest{Cmd: bsonproto.CmdSetUser, Name: name, Rights: observer()}))
		}
		if err := demote("admin"); !errors.Is(err, bsonproto.ErrRefused) {
			t.Fatalf("without the right: %v", err)
		}
		must(t, c.Client().SetUser(t.Context(), "ann", bsonproto.Rights{Admin: []string{"*"}}))
		must(t, demote("ann"))
		if err := demote("admin"); !errors.Is(err, bsonproto.ErrRefused) {
			t.Errorf("after giving the right up: %v", err)
		}
		if err := c.Client().SetUser(t.Context(), "admin", observer()); bsonproto.ReasonOf(err) != bsonproto.ReasonConflict {
			t.Errorf("the last admin gives up its right: %v", err)
		}
	})
}

// rotate gives p's user a new secret and key, and returns who has those.
func rotate(t *testing.T, c *testkit.Cluster, by *client.Client, p person, grace time.Duration) person {
	t.Helper()
	gate, err := auth.OpenGate(filepath.Join(c.SecurityDir(), "127.0.0.1"))
	must(t, err)
	key := auth.NewSecretKey()
	p.Secret, p.CurveSecretKey = auth.NewSecret(), key.Z85()
	p.dialer.Credentials = gate.UserCredentials(p.User.User, p.Secret)
	must(t, by.RotateUser(t.Context(), p.User.User, client.UserRotation{Secret: p.Secret, CurveKey: key.Public().Z85(), Grace: grace}))
	return p
}

func personOf(t *testing.T, c *testkit.Cluster, u testkit.User) person {
	return person{User: u, dialer: dialerOf(t, c, u.Path)}
}

// expectLogin tries p's secret and its key. A host that is cut off from the GCM need not call a failure a refusal.
func expectLogin(t *testing.T, n *testkit.Node, p person, works bool) {
	t.Helper()
	for _, err := range []error{knock(t, p.dialer, n), p.knockWithCurve(t, address.OfHost(n.Name()), zmtp.Dealer)} {
		if works != (err == nil) {
			t.Fatalf("at %s: got %v, want a login that works: %v", n.Name(), err, works)
		}
	}
}

func graceOfAnn(t *testing.T, c *testkit.Cluster) time.Time {
	users, err := c.Client().Users(t.Context())
	must(t, err)
	return users[1].GraceUntil
}

func TestOldCredentialsWorkUntilTheirGraceEnds(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true, Hosts: 2}, func(t *testing.T, c *testkit.Cluster) {
		n, first := c.Node(1), personOf(t, c, c.AddUser("ann", observer()))
		connect := func(p person) *zmtp.Conn {
			conn, err := p.dialer.Dial(t.Context(), n.GatewayAddr(), zmtp.Req)
			must(t, err)
			t.Cleanup(conn.Close)
			return conn
		}
		ofFirst, began := connect(first), time.Now()
		second := rotate(t, c, c.Client(), first, 10*time.Second)
		third := rotate(t, c, c.Client(), second, time.Hour)
		ofSecond, ofThird := connect(second), connect(third)
		if until := graceOfAnn(t, c); until.Sub(began.Add(time.Hour)).Abs() > time.Second {
			t.Errorf("the grace is listed until %v", until)
		}

		time.Sleep(time.Until(began.Add(9 * time.Second)))
		expectLogin(t, n, first, true)
		if !isOpen(ofFirst) {
			t.Error("a connection ended during the grace")
		}
		time.Sleep(2 * time.Second)
		expectLogin(t, n, first, false)
		expectLogin(t, n, second, true)
		if isOpen(ofFirst) || !isOpen(ofSecond) {
			t.Error("the wrong connections have ended with the first grace")
		}

		fourth := rotate(t, c, c.Client(), third, 0)
		expectLogin(t, n, second, false)
		expectLogin(t, n, third, false)
		expectLogin(t, n, fourth, true)
		if isOpen(ofSecond) || isOpen(ofThird) || !graceOfAnn(t, c).IsZero() {
			t.Error("something has outlasted a grace of 0")
		}
		if log := c.Node(0).Log(); strings.Contains(log, fourth.Secret) || strings.Contains(log, auth.HashSecret(fourth.Secret)) {
			t.Error("the log holds the new secret")
		}
	})
}

func TestTheOnlyAdminCanCutOffItsOwnSecret(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, c *testkit.Cluster) {
		old := personOf(t, c, c.Admin())
		renewed := rotate(t, c, c.Client(), old, 0)
		expectLogin(t, c.Node(0), old, false)
		expectLogin(t, c.Node(0), renewed, true)
		if _, err := c.Client().Users(t.Context()); !errors.Is(err, client.ErrRefused) {
			t.Errorf("a client with the old secret gets %v", err)
		}
	})
}

func TestAGraceIsNeverStretched(t *testing.T) {
	t.Parallel()
	const grace = 20 * time.Second
	stepClocks := func(c *testkit.Cluster, by time.Duration) {
		for _, n := range c.Hosts() {
			n.Machine().StepClock(by)
		}
	}
	restart := func(c *testkit.Cluster) {
		c.Node(1).Stop()
		c.Node(0).Stop()
		c.Node(0).Start()
		c.Node(1).Start()
	}
	for name, meanwhile := range map[string]func(*testkit.Cluster){
		"by a restart":           restart,
		"by clocks that go back": func(c *testkit.Cluster) { stepClocks(c, -time.Hour); c.AddUser("bob", observer()) },
		"by the loss of the GCM": func(c *testkit.Cluster) { c.Node(0).Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testkit.Simulate(t, testkit.Options{Secure: true, Hosts: 2}, func(t *testing.T, c *testkit.Cluster) {
				old := personOf(t, c, c.AddUser("ann", observer()))
				renewed, end := rotate(t, c, c.Client(), old, grace), time.Now().Add(grace)
				time.Sleep(grace / 4)
				meanwhile(c)
				expectLogin(t, c.Node(1), old, true)
				time.Sleep(time.Until(end))
				synctest.Wait()
				expectLogin(t, c.Node(1), old, false)
				expectLogin(t, c.Node(1), renewed, true)
			})
		})
	}
	t.Run("nor brought back", func(t *testing.T) {
		t.Parallel()
		testkit.Simulate(t, testkit.Options{Secure: true, Hosts: 2}, func(t *testing.T, c *testkit.Cluster) {
			old := personOf(t, c, c.AddUser("ann", observer()))
			rotate(t, c, c.Client(), old, time.Hour)
			stepClocks(c, 2*time.Hour)
			testkit.Eventually(t, "the GCM forgets the old credentials", func() bool { return graceOfAnn(t, c).IsZero() })
			stepClocks(c, -2*time.Hour)
			restart(c)
			expectLogin(t, c.Node(1), old, false)
		})
	})
}

func TestAnHTTPStreamEndsWithItsRightOrItsSecret(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, c *testkit.Cluster) {
		w := newWorld(t, c)
		ann := w.user(t, "ann", map[string]string{"subscribe": "*"})
		ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
		defer cancel()
		stream := func(queue string) (end <-chan error) {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.Node(0).URL()+"/api/queues/"+queue+"/stream", nil)
			must(t, err)
			request.SetBasicAuth("ann", ann.Secret)
			via := *w.HTTPClient()
			via.Timeout = 0
			response, err := via.Do(request)
			must(t, err)
			if response.StatusCode != http.StatusOK {
				t.Errorf("the stream of %s: %s", queue, response.Status)
			}
			ended := make(chan error, 1)
			go func() {
				_, err := io.Copy(io.Discard, response.Body)
				ended <- errors.Join(err, response.Body.Close())
			}()
			return ended
		}
		lost, kept := stream("billing"), stream(orders)
		must(t, w.Client().SetUser(ctx, "ann", bsonproto.Rights{Subscribe: []string{orders}}))
		must(t, <-lost)
		rotate(t, c, w.Client(), ann, 5*time.Second)
		time.Sleep(4 * time.Second)
		if len(kept) > 0 {
			t.Error("a stream that has its right ended before the grace did")
		}
		must(t, <-kept)
	})
}
