import mpimr as mr

streaming = mr.StreamingJob()
