package memory

import "context"

// The Go client is public and a budget is not, so roqd hands these to its own clients in a context.
type (
	budgetKey struct{}
	windowKey struct{}
)

// WithBudget makes a client that connects with the returned context draw on b.
func WithBudget(ctx context.Context, b *Budget) context.Context {
	return context.WithValue(ctx, budgetKey{}, b)
}

// BudgetOf returns what WithBudget was given, or nil.
func BudgetOf(ctx context.Context) *Budget {
	b, _ := ctx.Value(budgetKey{}).(*Budget)
	return b
}

// WithWindow makes a worker that runs with the returned context add each job's payload to w. Its
// handler must take that off again.
func WithWindow(ctx context.Context, w *Window) context.Context {
	return context.WithValue(ctx, windowKey{}, w)
}

// WindowOf returns what WithWindow was given, or nil.
func WindowOf(ctx context.Context) *Window {
	w, _ := ctx.Value(windowKey{}).(*Window)
	return w
}
