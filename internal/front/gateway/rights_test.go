package gateway_test

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/gateway"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	refusedMessages = `roq_gateway_undeliverable_total{reason="refused"}`
	refusedReads    = "roq_gateway_refused_reads_total"
)

// simulateSecured runs test with a rig that dials as the admin.
func simulateSecured(t *testing.T, test func(*testing.T, rig)) {
	t.Helper()
	simulateWith(t, testkit.Options{Hosts: 1, Secure: true}, func(t *testing.T, r rig) { test(t, r.as(r.Admin())) })
}

func (r rig) as(user testkit.User) rig {
	r.t.Helper()
	var err error
	r.user, err = auth.LoadCredentials(user.Path)
	r.must(err)
	return r
}

func (r rig) awaitMetric(series string, want float64) {
	r.t.Helper()
	testkit.Eventually(r.t, series+" has grown", func() bool { return r.metric(series) == want })
}

// onlyAndAllBut returns a user with nothing but this right on the queue, and one with all others.
func (r rig) onlyAndAllBut(need auth.Need, queue string) (with, without rig) {
	only, allBut := client.Rights{}, client.Rights{Admin: []string{"other"}}
	for right, lists := range map[auth.Need][2]*[]string{
		auth.Publish:   {&only.Publish, &allBut.Publish},
		auth.Subscribe: {&only.Subscribe, &allBut.Subscribe},
		auth.Observe:   {&only.Observe, &allBut.Observe},
	} {
		if right == need {
			*lists[0] = []string{queue}
		} else {
			*lists[1] = []string{"*"}
		}
	}
	return r.as(r.AddUser("with", only)), r.as(r.AddUser("without", allBut))
}

// operation is one thing that a socket can do with the durable queue "q".
type operation struct {
	socket zmtp.SocketType
	verbs  []string
	need   auth.Need
	// message is sent first, split at its spaces.
	message string
	// refusal is the answer to a user without the right, if the socket can be told.
	refusal []string
	// succeed checks what follows for a user with it.
	succeed func(admin rig, s socket)
}

func operations() []operation {
	const lacks = "*the user without lacks the right"
	stored := func(admin rig, _ socket) {
		d := admin.dial(zmtp.Dealer)
		d.send("REPLAY", "q/", "start")
		d.expect("READY")
		d.expect("MSG", "q/k", "with", "*") // and not the refused one before it
	}
	receives := func(admin rig, s socket) {
		admin.awaitLog(attached, 1)
		admin.publish("q/k")
		s.expectTopics("q/k")
	}
	observes := func(_ rig, s socket) {
		if got := s.receive(); got[0] != "$kpi/q" {
			s.t.Errorf("got %.200q, want a KPI", got)
		}
	}
	return []operation{
		{zmtp.Push, nil, auth.Publish, "q/k USER", nil, stored},
		{zmtp.Pub, nil, auth.Publish, "q/k USER", nil, stored},
		{zmtp.XPub, nil, auth.Publish, "q/k USER", nil, stored},
		{zmtp.Req, nil, auth.Publish, " q/k USER", []string{"", "1101", lacks}, func(admin rig, s socket) { s.expect("", "0"); stored(admin, s) }},
		{zmtp.Sub, nil, auth.Subscribe, "\x01q/", nil, receives},
		{zmtp.XSub, nil, auth.Subscribe, "\x01q/k", nil, receives},
		{zmtp.Sub, nil, auth.Observe, "\x01$kpi/q", nil, observes},
		{zmtp.Dealer, []string{"PUB"}, auth.Publish, "PUB 7 q/k USER", []string{"FAILED", "7", lacks}, func(admin rig, s socket) {
			s.expect("OK", "7")
			stored(admin, s)
		}},
		{zmtp.Dealer, []string{"REPLAY"}, auth.Subscribe, "REPLAY q/ start", []string{"ERROR", lacks}, func(admin rig, s socket) {
			s.expect("READY")
			admin.publish("q/k")
			s.expect("MSG", "q/k", "q/k", "*")
		}},
		{zmtp.Dealer, []string{"WORK", "ACK", "NACK", "REJECT", "RELEASE", "EXTEND", "STOP"}, auth.Subscribe, "WORK q/g", []string{"ERROR", lacks}, func(admin rig, s socket) {
			s.expect("READY")
			admin.publish("q/k")
			job := s.receive()
			for job[0] != "JOB" {
				job = s.receive()
			}
			other := admin.dial(zmtp.Dealer) // a job is its connection's alone
			for _, verb := range []string{"EXTEND", "NACK", "REJECT", "RELEASE", "ACK"} {
				other.send(verb, job[1])
				other.expect("ERROR", "*no job")
			}
			other.send("STOP")
			other.expect("ERROR", "*not a worker")
		}},
		{zmtp.Dealer, []string{"CALL"}, auth.Publish, "CALL 7 q/k USER", []string{"NORESULT", "7", "refused", lacks}, func(admin rig, s socket) {
			w := admin.work("q/g")
			w.send("ACK", w.expect("JOB", "*", "q/k", "with", "1")[1], "done")
			s.expect("RESULT", "7", "done")
		}},
	}
}

func TestEveryOperationNeedsItsRight(t *testing.T) {
	t.Parallel()
	for _, op := range operations() {
		t.Run(strings.Join(append([]string{string(op.socket), op.need.String()}, op.verbs...), "-"), func(t *testing.T) {
			simulateSecured(t, func(t *testing.T, admin rig) {
				admin.durable("q")
				with, without := admin.onlyAndAllBut(op.need, "q")
				if _, err := (wire.Dialer{Socket: admin.Dial}).Dial(t.Context(), admin.node.GatewayAddr(), op.socket); !errors.Is(err, client.ErrRefused) {
					t.Errorf("a socket without credentials gets: %v", err)
				}
				admin.awaitMetric(`roq_connections_refused_total{reason="security"}`, 1)
				begin := func(r rig, user string) socket {
					s := r.dial(op.socket)
					s.send(strings.Split(strings.Replace(op.message, "USER", user, 1), " ")...)
					return s
				}

				refused, count := begin(without, "without"), refusedReads
				if op.refusal != nil {
					refused.expect(op.refusal...)
				}
				if op.need == auth.Publish {
					count = refusedMessages
				}
				admin.awaitMetric(count, 1)
				admin.awaitLog("the user without lacks the right to "+op.need.String(), 1)
				op.succeed(admin, begin(with, "with"))
			})
		})
	}
}

func TestEverySocketAndVerbHasAnOperation(t *testing.T) {
	t.Parallel()
	for _, socket := range slices.Concat(zmtp.Publishers, zmtp.Subscribers, zmtp.Requesters) {
		if !slices.ContainsFunc(operations(), func(op operation) bool { return op.socket == socket }) {
			t.Errorf("no operation uses a %s socket", socket)
		}
	}
	source, err := os.ReadFile("dealer.go")
	verbs := regexp.MustCompile(`verb == "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	if len(verbs) == 0 {
		t.Fatalf("found no verbs: %v", err)
	}
	for _, verb := range verbs {
		if !slices.ContainsFunc(operations(), func(op operation) bool { return slices.Contains(op.verbs, verb[1]) }) {
			t.Errorf("no operation uses the verb %s", verb[1])
		}
	}
}

func TestRightsHoldForEachQueueOfAConnection(t *testing.T) {
	simulateSecured(t, func(t *testing.T, admin rig) {
		admin.transient("q")
		admin.transient("q2")
		admin.publish("q/opens-its-publisher", "q2/opens-its-publisher")
		ann := admin.as(admin.AddUser("ann", client.Rights{Publish: []string{"q"}, Subscribe: []string{"q"}}))

		sub, everything := ann.dial(zmtp.Sub), admin.dial(zmtp.Sub)
		for _, topic := range []string{"", "q", "*/", "$kpi/", "q2/", "q/"} {
			sub.subscribe(topic)
		}
		everything.subscribe("q2/")
		admin.awaitLog(attached, 2)
		admin.publish("q2/a")
		everything.expectTopics("q2/a")

		req := ann.dial(zmtp.Req)
		for range 2 {
			for _, topic := range []string{"q2/b", "q2/b", "absent/b"} {
				req.send("", topic, topic)
				req.expect("", "1101", "*lacks the right to publish")
			}
			req.send("", "q/b", "q/b")
			req.expect("", "0")
			sub.expectTopics("q/b")
		}
		admin.publish("q2/c")
		everything.expectTopics("q2/c")

		admin.must(admin.Client().RemoveUser(t.Context(), "ann"))
		for _, s := range []socket{sub, req} {
			s.conn.SetReadDeadline(time.Now().Add(30 * time.Second))
			if got, err := s.conn.Receive(maxMessage); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("a removed user's socket gets %q, %v; want it closed", got, err)
			}
		}
	})
}

func TestCachedRightsAreBounded(t *testing.T) {
	t.Parallel()
	s := gateway.NewSender(t, "")
	for n := range 1000 {
		if remembered, err := s.CheckRight("q" + strconv.Itoa(n)); err != nil || remembered < 1 || remembered > 256 {
			t.Fatalf("after %d queues, %d are remembered: %v", n+1, remembered, err)
		}
	}
}

func TestAWorkerNeedsTheRightToPublishItsResults(t *testing.T) {
	simulateSecured(t, func(t *testing.T, admin rig) {
		admin.durable("q")
		admin.durable("results")
		admin.must(admin.Client().CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "g", Results: "results"}))
		rights := client.Rights{Subscribe: []string{"q"}}
		without := admin.as(admin.AddUser("without", rights)).dial(zmtp.Dealer)
		without.send("WORK", "q/g")
		without.expect("ERROR", `*lacks the right to publish on the queue "results"`)
		rights.Publish = []string{"results"}
		with := admin.as(admin.AddUser("with", rights)).dial(zmtp.Dealer)
		with.send("WORK", "q/g")
		with.expect("READY")
	})
}

func TestAChangedGroupNeedsTheRightsAgain(t *testing.T) {
	simulateSecured(t, func(t *testing.T, admin rig) {
		for _, queue := range []string{"q", "mine", "theirs"} {
			admin.durable(queue)
		}
		ann := admin.as(admin.AddUser("ann", client.Rights{Subscribe: []string{"q"}, Publish: []string{"mine"}}))
		const lacks = `*lacks the right to publish on the queue "theirs"`
		for group, changeTo := range map[string]func(string) client.GroupChange{
			"results": func(queue string) client.GroupChange { return client.GroupChange{Results: &queue} },
			"dead":    func(queue string) client.GroupChange { return client.GroupChange{DeadTo: &queue} },
		} {
			admin.group(client.GroupConfig{Name: group, Prefixes: []string{group}, AckTimeout: time.Second})
			d := ann.work("q/" + group)
			admin.must(admin.Client().SetGroup(t.Context(), "q", group, changeTo("mine")))
			admin.publish("q/" + group)
			d.job("q/"+group, 1)
			time.Sleep(time.Minute) // A job that has timed out does not delay the refusal.
			admin.must(admin.Client().SetGroup(t.Context(), "q", group, changeTo("theirs")))
			d.expect("ERROR", lacks)
			d.send("WORK", "q/"+group)
			d.expect("ERROR", lacks)
		}
	})
}
