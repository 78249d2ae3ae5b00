package dashboard_test

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
)

func TestTheDashboardActsAsWhoLoggedIn(t *testing.T) {
	cluster := testkit.Start(t, testkit.Options{Secure: true})
	trust(t, cluster.Node(0).Options().Security)
	t.Parallel()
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
	b.press("#messages", "Watch")
	b.see("#messages code", markup)
	b.expectTexts("#user b, button:disabled", "ann|Drain")

	// She may see that another queue has dead jobs, but not what they hold.
	createQueue(t, cluster, client.QueueConfig{Name: "payroll", Storage: &client.Storage{}})
	publish(t, cluster, "payroll", []byte("salary"))
	startWorker(t, cluster.Client(), client.GroupConfig{Queue: "payroll", Name: "pay", MaxAttempts: 1})
	evaluate[string](b, `location.hash = "/payroll"`)
	b.see("#dead h3", "1 dead job")
	b.see("#dead", "the user ann lacks the right to subscribe")
	b.expectTexts("#dead :is(li, button)", "")
	b.see("#messages", "you need the subscribe right")
	b.expectTexts("main button:enabled", "pay")
	b.screenshot("no-right")

	must(t, cluster.Client().SetUser(t.Context(), "ann", client.Rights{Observe: []string{"*"}, Subscribe: []string{"payroll"}}))
	b.see("#messages pre", "salary")
	b.expectTexts(":is(#queues, #messages) button:disabled", "New queue|Publish|Purge")
}

// trust makes the browser accept the certificate of one bundle, and no other. Chromium learns that at its
// start, so the call must precede t.Parallel, when no test has a tab open.
func trust(t *testing.T, bundle string) {
	t.Helper()
	certificate, err := tls.LoadX509KeyPair(filepath.Join(bundle, auth.CertFile), filepath.Join(bundle, auth.KeyFile))
	if err != nil {
		t.Fatal(err)
	}
	pin := sha256.Sum256(certificate.Leaf.RawSubjectPublicKeyInfo)
	stopChromium()
	shared.pin = base64.StdEncoding.EncodeToString(pin[:])
}
