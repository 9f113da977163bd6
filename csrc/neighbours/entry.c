#include "neighbours/neighbours.h"

static mf_error check_request(const mf_context *context, const search_request *request,
                              const void *settings, mf_isa *isa) {
    const mf_table *table = request->table;
    const mf_search *search = request->search;
    MF_TRY(mf_check_context(context, isa));
    MF_TRY(mf_check_table(table));
    if (!search || !search->x || !settings || !request->log_sum || !request->status)
        return MF_BAD_ARGUMENT;
    if (table->classes < 1 || table->columns < 1 || request->candidates < 1) return MF_BAD_ARGUMENT;
    if (search->units && search->queries > table->rows) return MF_BAD_ARGUMENT;
    if (search->metrics != 0 && search->metrics != 1 && search->metrics != table->classes)
        return MF_BAD_ARGUMENT;
    if (search->metrics ? !search->whitener : search->dimensions != 0) return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_extents(table->batch, search->queries, table->columns, 1));
    MF_TRY(mf_check_extents(table->batch, search->queries, request->candidates, table->classes));
    MF_TRY(mf_check_extents(table->batch, search->metrics, search->dimensions, table->columns));
    return search->queries > INT32_MAX ? MF_TOO_LARGE : MF_OK;
}

mf_error mf_neighbour_votes(mf_context *context, const mf_table *table, const mf_search *search,
                            int32_t candidates, const int32_t *k, double *log_sum,
                            int32_t *status) {
    const search_request request = {table, search, candidates, log_sum, status};
    mf_isa isa;
    MF_TRY(check_request(context, &request, k, &isa));
    for (int64_t i = 0; i < table->batch * candidates; i++)
        if (k[i] < 1) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, neighbour_votes, f64)(context, &request, k);
}

mf_error mf_kernel_sums(mf_context *context, const mf_table *table, const mf_search *search,
                        mf_kernel kernel, int32_t candidates, const double *radius, double *log_sum,
                        int32_t *status) {
    const search_request request = {table, search, candidates, log_sum, status};
    mf_isa isa;
    MF_TRY(check_request(context, &request, radius, &isa));
    if ((uint32_t)kernel > MF_KERNEL_NORMAL) return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, kernel_sums, f64)(context, &request, kernel, radius);
}
