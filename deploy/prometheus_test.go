// Package deploy_test checks the files in this directory against the real programs. The checks
// that need root are in check.sh.
package deploy_test

import (
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The tests mostly wait for other programs. The flag exists.
	m.Run()
}

func TestAlertsFireAndStayQuiet(t *testing.T) {
	t.Parallel()
	promtool := testkit.NeedProgram(t, "promtool")
	run(t, exec.Command(promtool, "test", "rules", "testdata/alerts_test.yml"))

	cases := read(t, "testdata/alerts_test.yml")
	for _, alert := range matches(t, `alert: (\w+)`, read(t, "alerts.yml")) {
		if !strings.Contains(cases, "alertname: "+alert+"\n") {
			t.Errorf("the alert %s has no test", alert)
		}
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	cluster, scraper := usedCluster(t)
	metrics := getFrom(t, cluster, scraper, "/metrics")
	t.Run("promtool accepts them", func(t *testing.T) { checkWithPromtool(t, metrics) })
	t.Run("every metric named here exists", func(t *testing.T) { checkNamedMetrics(t, metrics) })
	t.Run("Prometheus scrapes them and fills every panel", func(t *testing.T) { checkPanels(t, cluster, scraper) })
}

func checkWithPromtool(t *testing.T, metrics string) {
	cmd := exec.Command(testkit.NeedProgram(t, "promtool"), "check", "metrics")
	cmd.Stdin = strings.NewReader(metrics)
	run(t, cmd)
}

func checkNamedMetrics(t *testing.T, metrics string) {
	var files strings.Builder
	for _, name := range []string{"alerts.yml", "grafana.json", "prometheus.yml", "testdata/alerts_test.yml"} {
		files.WriteString(read(t, name))
	}
	for _, name := range matches(t, `\b((?:roq|process|go)_\w+)`, files.String()) {
		if !strings.Contains(metrics, "\n"+name+" ") && !strings.Contains(metrics, "\n"+name+"{") {
			t.Errorf("roqd exports no %s", name)
		}
	}
}

func checkPanels(t *testing.T, cluster *testkit.Cluster, scraper testkit.User) {
	query := startPrometheus(t, cluster, scraper)
	for _, expr := range []string{
		`sum(up{job="roq"}) == 2`,
		`sum(roq_messages_in_total{queue="orders"}) == 1`,
		`roq_hosts{state="up"} == 2`,
		`roq_queue_health{queue="jobs",health="ok"} == 1`,
		`sum(roq_delayed_messages{queue="jobs"}) == 1`,
		`sum(roq_subscriber_lag_messages{queue="jobs",subscriber="audit"}) == 2`,
		`max(roq_subscriber_attached{queue="jobs",subscriber="audit"}) == 0`,
	} {
		testkit.Eventually(t, expr, func() bool { return query(expr) })
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read(t, "grafana.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("grafana.json has %d panels: %v", len(dashboard.Panels), err)
	}
	variables := strings.NewReplacer("$queue", "orders|jobs", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expr := variables.Replace(target.Expr)
			testkit.Eventually(t, expr+" has data", func() bool { return query(expr) })
		}
	}
}

// usedCluster returns two secured hosts, and the user that prometheus.yml names. The first host has
// the GCM, a queue that has taken one message, and a durable one with a group, a delayed message,
// and two that a named subscriber has not read.
func usedCluster(t *testing.T) (*testkit.Cluster, testkit.User) {
	t.Helper()
	cluster := testkit.Start(t, testkit.Options{Hosts: 2, Secure: true})
	scraper := cluster.AddUser("prometheus", bsonproto.Rights{Observe: []string{"*"}})
	c := cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "orders", Host: cluster.Node(0).Name()}))
	pub, err := c.Publisher(t.Context(), "orders")
	must(t, err)
	must(t, pub.Publish(t.Context(), []byte("eu.paris"), []byte("hello")))
	must(t, pub.Flush(t.Context()))
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "jobs", Host: cluster.Node(0).Name(), Storage: &bsonproto.Storage{Replicas: 1}}))
	must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: "jobs", Name: "mailers"}))
	sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "jobs", Name: "audit"})
	must(t, err)
	must(t, sub.Close())
	pub, err = c.Publisher(t.Context(), "jobs")
	must(t, err)
	for _, delay := range []time.Duration{0, 0, time.Hour} {
		must(t, pub.PublishWith(t.Context(), client.Outgoing{Delay: delay}))
	}
	must(t, pub.Flush(t.Context()))
	testkit.Eventually(t, "the group and the subscriber are reported", func() bool {
		metrics := getFrom(t, cluster, scraper, "/metrics")
		return strings.Contains(metrics, `group="mailers"`) && strings.Contains(metrics, `subscriber="audit"`)
	})
	return cluster, scraper
}

// startPrometheus runs prometheus.yml against the cluster. The function that it returns tells
// whether a query has any result.
func startPrometheus(t *testing.T, cluster *testkit.Cluster, scraper testkit.User) func(expr string) bool {
	t.Helper()
	program := testkit.NeedProgram(t, "prometheus")
	targets := strings.ReplaceAll(cluster.Node(0).URL()+`", "`+cluster.Node(1).URL(), "https://", "")
	config := strings.NewReplacer("127.0.0.1:5080", targets, "15s", "1s").Replace(read(t, "prometheus.yml"))
	dir := t.TempDir()
	write(t, filepath.Join(dir, "prometheus.yml"), config)
	write(t, filepath.Join(dir, "alerts.yml"), read(t, "alerts.yml"))
	write(t, filepath.Join(dir, "roq-ca.pem"), scraper.CA)
	write(t, filepath.Join(dir, "roq.secret"), scraper.Secret+"\n")
	run(t, exec.Command(testkit.NeedProgram(t, "promtool"), "check", "config", "--lint-fatal", filepath.Join(dir, "prometheus.yml")))

	cmd := exec.Command(program, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	cmd.Dir = dir
	process := testkit.Spawn(t, cmd)
	testkit.Eventually(t, "Prometheus is ready", func() bool {
		return strings.Contains(process.Stderr(), "ready to receive") && strings.Contains(process.Stderr(), "Listening on")
	})
	address := matches(t, `"Listening on".* address=(\S+)`, process.Stderr())[0]

	return func(expr string) bool {
		var reply struct{ Data struct{ Result []any } }
		must(t, json.Unmarshal([]byte(get(t, http.DefaultClient, "http://"+address+"/api/v1/query?query="+url.QueryEscape(expr))), &reply))
		return len(reply.Data.Result) > 0
	}
}

// getFrom asks the cluster's first host, and logs in unless the user is empty.
func getFrom(t *testing.T, cluster *testkit.Cluster, user testkit.User, path string) string {
	t.Helper()
	address, err := url.Parse(cluster.Node(0).URL() + path)
	must(t, err)
	if user.User != "" {
		address.User = url.UserPassword(user.User, user.Secret)
	}
	return get(t, cluster.HTTPClient(), address.String())
}

func get(t *testing.T, via *http.Client, address string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	must(t, err)
	response, err := via.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s, %v\n%s", address, response.Status, err, body)
	}
	return string(body)
}

// matches returns the first group of each match, and fails the test if there is none.
func matches(t *testing.T, pattern, text string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	if len(groups) == 0 {
		t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return groups
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
