// Which invocation this is, numbered so that a team of adjacent lanes lies in one subgroup if it can.

#ifdef HAS_SHUFFLES
// Subgroups are full, but a driver may run narrower ones than it reports, even in
// `gl_SubgroupSize`. So the size is computed from their number.
#define SUBGROUP_SIZE (gl_WorkGroupSize.x / gl_NumSubgroups)
#define INVOCATION (gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID)
#else
#define INVOCATION gl_LocalInvocationIndex
#endif
