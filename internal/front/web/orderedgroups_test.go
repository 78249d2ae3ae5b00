package web_test

import (
	"testing"

	"github.com/roq-go/roq/client"
)

func TestAGroupIsCreatedOrderedAndCanBeMadeToHold(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, p port) {
		const ledger = "/api/queues/orders/groups/ledger"
		p.expect(nobody, "PUT "+mail, `{"ordered":true}`, 400, "not keyed")
		must(p.t, p.Client().CreateQueue(p.t.Context(), client.QueueConfig{Name: "orders", Keyed: &client.Keyed{}}))
		p.expect(nobody, "PUT "+ledger, `{"hold_on_dead":true}`, 400, "--ordered")
		p.expect(nobody, "PUT "+ledger, `{"ordered":true}`, 204, "")
		p.expect(nobody, "PATCH "+ledger, `{"ordered":false}`, 400, "cannot be changed")
		p.expect(nobody, "PATCH "+ledger, `{"hold_on_dead":true}`, 204, "")
		p.expect(nobody, "GET "+ledger, "", 200, `"ordered":true,"hold_on_dead":true`)
	})
}
