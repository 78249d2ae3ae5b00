package stock_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestSubscribingTwiceAndCancellingTwiceEndsTheSubscription(t *testing.T) {
	t.Parallel()
	for kind, create := range map[string]func(rig){"transient": func(r rig) { r.create(nil) }, "durable": func(r rig) { r.create(durable()) }} {
		for _, name := range routeNames {
			t.Run(kind+" "+name, func(t *testing.T) {
				r := start(t, testkit.Options{})
				create(r)
				way := r.route(name)
				steps := strings.ReplaceAll("+@first,wait,+@gone,+@gone,-@gone,-@gone,+@kept,+@kept,-@kept,+@ready", "@", way.topic)
				sub := r.spawn("listen", way.out, set("steps", steps))
				testkit.Eventually(t, "all steps have taken effect", func() bool {
					r.publish("first", "ready")
					return strings.Contains(sub.Stdout(), "ready")
				})
				r.publish("gone", "kept")
				r.awaitOutput(sub, "kept")
				if strings.Contains(sub.Stdout(), "gone") {
					t.Error("a message came for the cancelled prefix")
				}
			})
		}
	}
}

// documents encodes commands as a careless client does: with whatever bytes their strings hold.
func (r rig) documents(commands ...bson.M) string {
	var encoded []string
	for _, command := range commands {
		document, err := bson.Marshal(command)
		r.must(err)
		encoded = append(encoded, hex.EncodeToString(document))
	}
	return set("documents", strings.Join(encoded, ";"))
}

func TestAProbeIsNoRequest(t *testing.T) {
	r := start(t, testkit.Options{})
	r.create(nil)
	const probe = "PROBE_ROUTER=1"
	r.wantOutput(r.spawn("ask", r.gateway(), probe, "requests=q/k|x;no slash|x;q/k|x"), "0\n1101\n0\n")
	r.wantOutput(r.spawn("ask", r.gateway(), probe, "kind=DEALER", "requests=PUB|tag|q/k|x;JUMP"), "OK\nERROR\n")
	lookup := r.spawn("ask", r.GCM(), probe, "kind=DEALER", "requests=1007,q")
	if lookup.Wait() != 0 || !strings.HasPrefix(lookup.Stdout(), "tcp://") {
		t.Error("want the lookup's own answer")
	}
	admin := r.spawn("command", r.AdminAddr(), probe, r.documents(bson.M{"CMD": 2102}))
	if admin.Wait() != 0 || !strings.HasPrefix(admin.Stdout(), "{'RESULT': 0") {
		t.Error("want the command's own answer")
	}
}

func TestRepliesAreValidBSONWhateverBytesWereSent(t *testing.T) {
	r := start(t, testkit.Options{})
	r.create(durable())
	const bad = "a\xff"
	r.must(r.Client().CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "g", Prefixes: []string{bad, "é"}}))
	r.Node(0).Stop()
	r.Node(0).Start()

	p := r.spawn("command", r.AdminAddr(), r.documents(
		bson.M{"CMD": 2117, "QName": "q", "Group": bson.M{"Name": "text", "Prefixes": bson.A{"t\xfe"}}},
		bson.M{"CMD": 2117, "QName": "q", "Group": bson.M{"Name": "binary", "Prefixes": bson.A{[]byte("b\xfd")}}},
		bson.M{"CMD": 2106, "QName": "q", "AUTOSCALING_NAME": bad, "AUTOSCALING_Q": bson.M{"AUTOSCALING_Q_PROD_EXCH": 5}},
		bson.M{"CMD": 2003, "QName": bad}, bson.M{"CMD": 2004, "QName": "q", "Host": bad}, bson.M{"CMD": 2108, "Host": bad},
		bson.M{"CMD": 2007, "QName": "q"}, bson.M{"CMD": 2111}, bson.M{"CMD": 2104}, bson.M{"CMD": 2102},
	))
	if p.Wait() != 0 {
		t.Fatal("a reply could not be decoded")
	}
	for _, want := range []string{`[b'a\xff', '\xe9']`, `[b't\xfe']`, `[b'b\xfd']`} {
		if !strings.Contains(p.Stdout(), "'Prefixes': "+want) {
			t.Errorf("no reply has the prefixes %s", want)
		}
	}
	q, err := r.Client().Queue(t.Context(), "q")
	r.must(err)
	if got := q.Groups[1].Prefixes[0]; got != bad {
		t.Errorf("the Go client reads the prefix as %q", got)
	}
}
