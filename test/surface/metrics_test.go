package surface

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// TestSurfaceOfMetrics scrapes a roqd that has all that a metric may need: security and a group.
func TestSurfaceOfMetrics(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 1, Secure: true})
	c := cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "jobs", Storage: &bsonproto.Storage{}}))
	must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: "jobs", Name: "mailers"}))
	var page string
	testkit.Eventually(t, "the group is reported", func() bool {
		page = scrape(t, cluster)
		return strings.Contains(page, `group="mailers"`)
	})
	Check(t, "metrics", describeMetrics(page))
}

func scrape(t *testing.T, cluster *testkit.Cluster) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, cluster.Node(0).URL()+"/metrics", nil)
	must(t, err)
	request.SetBasicAuth(cluster.Admin().User, cluster.Admin().Secret)
	response, err := cluster.HTTPClient().Do(request)
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	return string(page)
}

// describeMetrics gives RoQ's own metrics with their types, and their series. A label keeps its
// value if that is one of a fixed set, which queries then name.
func describeMetrics(page string) (lines []string) {
	varying := regexp.MustCompile(`\b(queue|group|version|command|le)="[^"]*"`)
	for line := range strings.Lines(page) {
		if typed, ok := strings.CutPrefix(line, "# TYPE "); ok && strings.HasPrefix(typed, "roq_") {
			lines = append(lines, strings.TrimSpace(typed))
		} else if strings.HasPrefix(line, "roq_") {
			lines = append(lines, varying.ReplaceAllString(line[:strings.LastIndex(line, " ")], "$1"))
		}
	}
	return lines
}
