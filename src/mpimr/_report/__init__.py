"""Watching a job: one trace feeds the progress line, the summary, the statistics and the report.

every rank:  trace -> account --tell--> rank 0:  progress
                                                 board -> figures, verdict -> JSON
                                                          timeline, preview -> page
"""
