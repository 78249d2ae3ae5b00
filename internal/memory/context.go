package memory

import "context"

// The Go client is public and a budget is not, so roqd passes a Budget or a ReadLimiter to its own clients in a context.
type (
	budgetKey      struct{}
	readLimiterKey struct{}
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

// WithReadLimiter makes a worker that runs with the returned context add each job's payload to r. Its
// handler must subtract it again with [ReadLimiter.Done].
func WithReadLimiter(ctx context.Context, r *ReadLimiter) context.Context {
	return context.WithValue(ctx, readLimiterKey{}, r)
}

// ReadLimiterOf returns what WithReadLimiter was given, or nil.
func ReadLimiterOf(ctx context.Context) *ReadLimiter {
	r, _ := ctx.Value(readLimiterKey{}).(*ReadLimiter)
	return r
}
