package dashboard_test

import (
	"net/url"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestTheDashboardActsAsWhoLoggedIn(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Secure: true})
	ann := cluster.AddUser("ann", client.Rights{Observe: []string{"*"}, Admin: []string{"orders"}})
	n := cluster.Node(0)
	page, err := url.Parse(n.URL())
	if err != nil {
		t.Fatal(err)
	}
	page.User = url.UserPassword(ann.User, ann.Secret) // answers the browser's question for a login
	b := openBrowser(t, page.String())

	b.press("#welcome", "Create a queue")
	b.fill("name", "payroll")
	b.press("dialog", "Create")
	b.see("dialog .error", "the user ann lacks the right")
	b.fill("name", "orders")
	b.confirm("Create")
	b.see("#overview h1", "orders")

	defer startTraffic(t, cluster.Client(), "orders", 1)()
	b.press("#peek", "Peek")
	b.see("#peek td:nth-child(1)", markup)
}
