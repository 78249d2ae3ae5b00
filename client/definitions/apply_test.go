package definitions_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/client/definitions"
	"github.com/roq-go/roq/client/roqtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func plan(t *testing.T, c *client.Client, text string) *definitions.Plan {
	t.Helper()
	file, err := definitions.Parse("f", strings.NewReader(text))
	must(t, err)
	p, err := file.Plan(t.Context(), c)
	must(t, err)
	return p
}

// apply also checks that a second run would change nothing.
func apply(t *testing.T, c *client.Client, text string) {
	t.Helper()
	must(t, plan(t, c, text).Apply(t.Context(), c, definitions.Options{}))
	if again := plan(t, c, text).Changes; len(again) > 0 {
		t.Errorf("a second run would make %v", again)
	}
}

func checkDump(t *testing.T, c *client.Client, want string) {
	t.Helper()
	file, _, err := definitions.Dump(t.Context(), c)
	must(t, err)
	if diff := cmp.Diff(want, file.String()); diff != "" {
		t.Errorf("the dump differs (-want +got):\n%s", diff)
	}
}

func TestEveryKeySurvivesACluster(t *testing.T) {
	t.Parallel()
	content, err := os.ReadFile("testdata/everything.toml")
	must(t, err)
	c, everything := roqtest.Start(t).Client, string(content)
	apply(t, c, everything)
	checkDump(t, c, everything)

	apply(t, c, `
		queue.orders.max-age = "2d"
		queue.orders.scale = {max-cpu = 0, cooldown = "1m"}
		queue.orders.group.mail = {backoff = "2s", dead-to = "", ack-timeout = "1m", max-attempts = 3, all-results = false}`)
	checkDump(t, c, strings.NewReplacer("1d12h", "2d", `"99%"`, `"off"`, `cooldown = "30s"`, `cooldown = "1m"`, "1s..1h", "2s..2s",
		`dead-to = "shop.done"`, `dead-to = ""`, "1m500ms", "1m", "attempts = 50", "attempts = 3", "all-results = true", "all-results = false").Replace(everything))

	// A dump also takes back what was off, or had its default.
	apply(t, c, `
		queue."shop.done" = {replicas = 1, max-age = "8d", scale = {max-cpu = 50, cooldown = "1m"}}
		queue.orders.group.plain = {max-attempts = 2, dead-to = "shop.done", results = "shop.done", all-results = true}`)
	apply(t, c, everything)
	checkDump(t, c, everything)
}

func TestAFailureKeepsWhatWasDoneAndARuleThatCameMeanwhile(t *testing.T) {
	t.Parallel()
	c := roqtest.Start(t).Client
	apply(t, c, "queue.b.scale.max = 2")
	const file = "queue = {a = {}, b.scale.max = 3, c.scale.max = 1}"
	p := plan(t, c, file)
	must(t, c.SetRules(t.Context(), "b", client.Rules{Max: 2, CooldownMillis: 1000}))
	err := p.Apply(t.Context(), c, definitions.Options{})
	if err == nil || !strings.HasPrefix(err.Error(), "made 2 of 4 changes, and cannot change [queue.b.scale]: ") || !p.Changes[1].Done || p.Changes[2].Done || p.Changes[3].Done {
		t.Fatalf("got %v, after %+v", err, p.Changes)
	}
	apply(t, c, file)
	if left := plan(t, c, "queue = {a = {}, b.scale = {max = 3, cooldown = '1s'}, c.scale.max = 1}").Changes; len(left) > 0 {
		t.Errorf("the cluster lacks %v", left)
	}

	apply(t, c, "queue.b.scale.max = 0")
	if q, err := c.Queue(t.Context(), "b"); err != nil || q.Rules != nil {
		t.Errorf("without a limit, the rules are %+v, %v", q.Rules, err)
	}
}

func TestMessagesAreDeletedOnlyIfThatIsAllowed(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), roqtest.Start(t).Client
	apply(t, c, "queue.b.durable = true")
	pub, err := c.Publisher(ctx, "b")
	must(t, err)
	for range 3 {
		must(t, errors.Join(pub.Publish(ctx, nil, make([]byte, 100<<10)), pub.Flush(ctx)))
	}
	p := plan(t, c, "queue = {a = {}, b.max-bytes = '64KiB'}")
	if err := p.Apply(ctx, c, definitions.Options{}); err == nil || !strings.Contains(err.Error(), "stored messages of queue b") {
		t.Fatalf("got %v", err)
	}
	if _, err := c.Queue(ctx, "a"); !errors.Is(err, client.ErrNoQueue) {
		t.Errorf("a plan that was refused has created a queue: %v", err)
	}
	must(t, p.Apply(ctx, c, definitions.Options{DeleteMessages: true}))
}

func TestAFailureAmongManyQueuesMarksExactlyWhatWasDone(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), roqtest.Start(t).Client
	var file string
	for i := range 40 {
		file += fmt.Sprintf("queue.q%02d.no-plain-ports = true\n", i)
	}
	p := plan(t, c, file)
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "q05", NoPlainPorts: true}))
	if err := p.Apply(ctx, c, definitions.Options{}); !errors.Is(err, client.ErrQueueExists) || !strings.Contains(err.Error(), "made 31 of 40") {
		t.Fatalf("got %v", err)
	}
	for _, change := range p.Changes {
		if _, err := c.Queue(ctx, change.Queue); change.Done != (err == nil && change.Queue != "q05") {
			t.Errorf("%s: done is %v, and the lookup gives %v", change.Queue, change.Done, err)
		}
	}
	apply(t, c, file)
}
