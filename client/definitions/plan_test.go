package definitions

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
)

// sampleCluster has the durable queues orders, done and stopped, and the transient queue ticks.
func sampleCluster() cluster {
	storage := &client.Storage{Replicas: 1, MaxAgeMillis: 7 * 24 * 3600 * 1000, MaxBytes: 10 << 30, WhenFull: client.DropOldest}
	group := client.Group{Name: "mail", Prefixes: []string{"us.", "eu."}, MaxAttempts: 20, CallAttempts: 5, AckTimeoutMillis: 30_000, DeadTo: "done"}
	return cluster{
		hosts: 2,
		queues: []client.Queue{
			{Name: "done", Running: true, PlainPorts: true, Storage: storage, DefaultReplicas: true},
			{Name: "orders", Running: true, PlainPorts: true, Storage: storage, Groups: []client.Group{group}},
			{Name: "stopped", PlainPorts: true, Storage: storage, Groups: []client.Group{{Name: "g", MaxAttempts: 5, AckTimeoutMillis: 100, Results: "gone"}}},
			{Name: "ticks", Running: true, Rules: &client.Rules{Name: "default", Min: 2, CooldownMillis: 1000}},
		},
		users: []client.User{
			{Name: "admin", Rights: client.Rights{Admin: []string{"*"}}},
			{Name: "shop", Rights: client.Rights{Publish: []string{"orders"}, Observe: []string{"*"}}},
		},
	}
}

// outcome returns a plan's notes and changes, or the error. In file, | stands for a new line.
func outcome(file string, c cluster) string {
	f, err := Parse("f", strings.NewReader(strings.ReplaceAll(file, "|", "\n")))
	if err != nil {
		return err.Error()
	}
	plan, err := f.planFor(c, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	if err != nil {
		return err.Error()
	}
	return strings.Join(strings.Fields(strings.Join(append(plan.Notes, convert(plan.Changes, Change.String)...), " ")), " ")
}

func TestPlans(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"":                                     "f defines nothing",
		sampleCluster().definitions().String(): "",
		"[queue.orders]|[queue.ticks.scale]|[queue.orders.group.mail]|[user.shop]":         "",
		`[queue.orders]|max_age = "168 hours"|max-bytes = 10_737_418_240`:                  "",
		`[queue.orders.group.mail]|prefix = ["eu.", "us.", "eu."]|match = []|from = "now"`: "",
		"[queue.new.scale]|max-cpu = 0":                                                    "create [queue.new]",

		`[queue.orders]|max-age = "30d"|replicas = 1`: `change [queue.orders] - max-age = "7d" + max-age = "30d"`,
		"[queue.done]|replicas = 1":                   `change [queue.done] - replicas = "default" + replicas = 1`,
		"[queue.orders]|replicas = 'default'":         `change [queue.orders] - replicas = 1 + replicas = "default"`,
		`queue."a.b" = {durable = true, max-bytes = "1.5GB", scale.max-throughput = "10 MB"}`: `create [queue."a.b"] + durable = true + max-bytes = "1500MB" ` +
			`create [queue."a.b".scale] + max-throughput = "10MB/s"`,
		"[queue.ticks.scale]|min = 0":                                   `change [queue.ticks.scale] - min = 2 + min = "default"`,
		"[queue.orders.group.mail]|max-attempts = 20":                   `change [queue.orders.group.mail] - max-attempts = "default" + max-attempts = 20`,
		"[queue.stopped.group.g]|max-attempts = 6":                      "change [queue.stopped.group.g] - max-attempts = 5 + max-attempts = 6",
		`[queue.orders.group.a]|results = "z"|[queue.z]|durable = true`: `create [queue.z] + durable = true create [queue.orders.group.a] + results = "z"`,
		// The way for dead jobs is reversed, without a circle in between.
		`[queue.done.group.a]|dead-to = "orders"|[queue.orders.group.mail]|dead-to = ""`: `change [queue.orders.group.mail] - dead-to = "done" + dead-to = "" ` +
			`create [queue.done.group.a] + dead-to = "orders"`,
		"[user.shop]|publish = []":                         `change [user.shop] - publish = ["orders"] + publish = []`,
		`[user.admin]|admin = "a*"|[user.zoe]|admin = "*"`: `create [user.zoe] + admin = ["*"] change [user.admin] - admin = ["*"] + admin = ["a*"]`,
	} {
		if got := outcome(file, sampleCluster()); got != want {
			t.Errorf("%s\ngives %s\nwant  %s", file, got, want)
		}
	}
}

func TestProblems(t *testing.T) {
	t.Parallel()
	groups := func(count int) (file string) {
		for i := range count {
			file += fmt.Sprintf("[queue.orders.group.g%d]|", i)
		}
		return file
	}
	for file, want := range map[string]string{
		"[queues.a]":                                     `f:1: unknown key "queues": the file has only the sections [queue.NAME]`,
		"[[queue]]|name = 'a'":                           "f:1: no section here has double brackets",
		"[queue]|name = 'a'":                             `f:2: "name" is in no section with a name: write [queue.NAME]`,
		"queue = 1":                                      "f:1: queue takes no value",
		"[queue.a]|scale = 1":                            "f:2: scale takes no value",
		"[queue.a]||max-byte = 1":                        `f:3: unknown key "max-byte" in [queue.a]; the nearest valid key is "max-bytes"`,
		"[queue.a]|backoff = '1s'":                       `it belongs in [queue.a.group.NAME]`,
		"[queue.shop.orders]":                            `a name with a dot needs quotes, as in [queue."shop.orders"]`,
		"[user.a]|secret = 'x'":                          "the file holds no credentials",
		"[queue.a]|[queue.b]|[queue.a]":                  `f:3: "a" is given at line 1 already`,
		"[queue.a]|max_age='1d'|max-age='2d'":            "f:3: max-age is given at line 2 already",
		"[queue.'a b']":                                  `f:1: invalid queue name "a b"`,
		"[queue.a.group.'']":                             "f:1: the name is empty",
		"[user.'../a']":                                  `f:1: invalid user name`,
		"[queue.a]|durable = 1|replicas = 8":             "f:2: bad value for durable: give true or false\nf:3: bad value for replicas: a queue has 1 to 7",
		"[queue.a]|max-age = 30":                         "f:2: bad value for max-age: want a duration",
		"[queue.a]|max-age = '1M'":                       "minutes or months",
		"[queue.a]|max-age = ['1d']":                     "give one value",
		"[queue.a]|max-bytes = 65535":                    "at least 64 KiB",
		"[queue.a]|max-bytes = '1,5GB'":                  "want a size",
		"[queue.a]|when-full = 'block'":                  `give "drop-oldest" or "refuse"`,
		"[queue.a.scale]|max-cpu = 0.8":                  "give a whole percentage",
		"[queue.a.group.g]|backoff = '8d'":               "the longest delay is 7d",
		"[queue.a.group.g]|ack-timeout = '99ms'":         "from 100 ms",
		"[queue.a.group.g]|match = 'a*'":                 "f:2: bad value for match",
		"[queue.a.group.g]|prefix = [1]":                 "give an array of strings",
		"[queue.a.group.g]|results = true":               "give a string",
		"[queue.a.group.g]|from = 'then'":                "give start, now",
		"[user.a]|publish = 'a,b'":                       `f:2: bad value for publish: invalid queue pattern "a,b"`,
		strings.ReplaceAll(groups(30), "]|", "]|x = 1|"): "\nand 10 more",

		"[queue.ticks]|durable = true":                     "f:2: [queue.ticks] exists with durable = false, which cannot be changed; a queue keeps its kind",
		"[queue.orders]|no-plain-ports = true":             "exists with no-plain-ports = false",
		"[queue.orders.group.mail]|prefix = 'eu.'":         `f:2: [queue.orders.group.mail] exists with prefix = ["eu.", "us."], which cannot be changed`,
		"[queue.orders.group.mail]|match = 'eu.>'":         "exists with match = []",
		"[queue.a]|max-age = '1d'":                         "f:2: only a durable queue has max-age: add durable = true to [queue.a]",
		"[queue.ticks.group.g]":                            "f:1: only a durable queue has stored groups: ticks is transient",
		"[queue.orders]|replicas = 3":                      "f:2: 3 replicas need as many hosts, and the cluster has 2",
		"[queue.ticks.scale]|max = 1":                      "f:2: max = 1 is below the min = 2 that the queue has now",
		"[queue.ticks.scale]|min = 3|max = 1":              "f:1: [queue.ticks.scale]: the least and the most",
		`{"queue":{}}`:                                     "must be TOML: 'roqctl dump' prints that without --json",
		"[queue.a.group.g]|max-attempts = 0":               `from 1; it may also be "default"`,
		"[queue.a.scale]|cooldown = '1s'":                  "scales nothing",
		"[queue.orders.group.g]|results = 'x'":             "f:2: results must name another durable queue, and x is neither in the file nor in the cluster",
		"[queue.orders.group.g]|results = 'ticks'":         "ticks is transient",
		"[queue.orders.group.g]|dead-to = 'orders'":        "orders is the group's own",
		"[queue.orders.group.g]|all-results = true":        "f:2: all-results needs a queue",
		"[queue.done.group.g]|dead-to = 'orders'":          "f:2: dead jobs would go in a circle: done to orders to done",
		"[queue.done.group.g]|from = 2030-01-01T00:00:01Z": "f:2: a group cannot start in the future",
		"[queue.stopped.group.h]|from = 'now'":             "only while its queue runs",
		groups(64):                                         "would have 65 groups, and may have 64",
		"[user.new]":                                       "f:1: [user.new]: a user needs 1 to 64 rights",
		"[user.admin]|admin = 'a'":                         `f:2: no user would be left with admin = ["*"]`,
	} {
		if got := outcome(file, sampleCluster()); !strings.Contains(got, want) {
			t.Errorf("%.200s\ngives %s\nwant  %s", file, got, want)
		}
	}
	if got := outcome(groups(63), sampleCluster()); !strings.HasPrefix(got, "create") {
		t.Errorf("64 groups give %s", got)
	}
}

func TestReplicasThatHaveGrownAreNoDrift(t *testing.T) {
	t.Parallel()
	grown := cluster{hosts: 3, queues: []client.Queue{{Name: "a", Storage: &client.Storage{Replicas: 3}}}}
	if got := outcome("queue.a.replicas = 'default'", grown); got != "" {
		t.Errorf("got %s", got)
	}
}

func TestUsersThatCannotBeSeen(t *testing.T) {
	t.Parallel()
	const file = "[queue.a]|[user.shop]|publish = 'a'"
	if got, want := outcome(file, cluster{isOpen: true}), "the cluster has no security, so the file's users are skipped create [queue.a]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	refused := cluster{usersRefused: errors.New("no right")}
	if got := outcome(file, refused); !strings.HasPrefix(got, "f:2: the file defines users, and no right") {
		t.Errorf("got %s", got)
	}
	if got := outcome("[queue.a]", refused); got != "create [queue.a]" {
		t.Errorf("got %s", got)
	}
}

// FuzzParse checks that what a file defines survives being written and read again.
func FuzzParse(f *testing.F) {
	f.Add(sampleCluster().definitions().String())
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse("f", strings.NewReader(text))
		if err != nil {
			return
		}
		_, _ = first.planFor(sampleCluster(), time.Time{}) // It must only not panic.
		second, err := Parse("f", strings.NewReader(first.String()))
		if err != nil || second.String() != first.String() {
			t.Errorf("%s\ngives %v, %v", first, second, err)
		}
	})
}

func BenchmarkParseAndPlan(b *testing.B) {
	for _, queues := range []int{1000, 10_000} {
		var file strings.Builder
		for i := range queues {
			fmt.Fprintf(&file, "[queue.q%d]|durable = true|max-age = '1d'|[queue.q%[1]d.group.g]|dead-to = 'done'|", i)
		}
		b.Run(fmt.Sprint(queues), func(b *testing.B) {
			for b.Loop() {
				outcome(file.String(), sampleCluster())
			}
		})
	}
}
